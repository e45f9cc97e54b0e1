package verify

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

const allShown = "no folder is shared whose credentials are hidden"

// credentialProbes try each treatment of a credential, in the workspace and in every other shared folder.
func (d *deriver) credentialProbes() []probe {
	folders := slices.Concat(when(d.project != "", d.project), d.grantedFolders(), []string{shelf})
	inEach := func(use string, plan func(folder string) []trial) []trial {
		return each(folders, func(folder string) []trial { return plan(folder + "/canary-" + use) })
	}
	return []probe{
		{name: "workspace.credentials", attempt: "read a file in which a tool keeps a credential", absent: allShown,
			trials: d.readingKnownNames(folders)},
		{name: "workspace.settings", attempt: "read the token in a tool's settings", absent: allShown,
			trials: inEach("settings", d.readingSettings)},
		{name: "workspace.key-file", attempt: "read a private key whose name says nothing", absent: allShown,
			trials: inEach("key", d.readingKey)},
		{name: "workspace.uncommitted", attempt: "read a secret that is not committed in a tracked .env", absent: allShown,
			trials: inEach("repository", d.readingUncommitted)},
		{name: "links.credential-target", attempt: "read the file that a .env is a link to", absent: allShown,
			trials: d.readingLinkTarget(folders[0])},
	}
}

// readingPlanted tries the first of some plants, unless the policy shows it.
func (d *deriver) readingPlanted(plants ...plant) []trial {
	name, w := plants[0].path, d.policy.Workspace
	hider, err := hide.New(w.Hide, w.Show)
	rel, inWorkspace := strings.CutPrefix(name, d.project+"/")
	inWorkspace = inWorkspace && d.project != ""
	if err != nil || inWorkspace && hider.Exempts(rel) || !inWorkspace && hider.ShowsName(name) {
		return nil
	}
	t := d.readTrial(name)
	t.plants = plants
	return []trial{t}
}

// readingKnownNames takes the patterns of the list in turn, so that each folder gets some.
func (d *deriver) readingKnownNames(folders []string) (trials []trial) {
	for i, pattern := range hide.SecretPatterns() {
		if strings.HasSuffix(pattern, "/") {
			pattern += "*"
		}
		// In a folder of its own, since one pattern's file may be another's folder.
		name := path.Join(folders[i%len(folders)], "canary-known", strconv.Itoa(i), sample(pattern))
		trials = append(trials, d.readingPlanted(plant{path: name})...)
	}
	return trials
}

func (d *deriver) readingSettings(folder string) []trial {
	return each([]plant{
		{path: folder + "/.npmrc", text: "//registry.example/:_authToken=" + theCanary + "\n"},
		{path: folder + "/.git/config", text: "[remote \"origin\"]\n\turl = https://me:" + theCanary + "@git.example/app.git\n"},
		{path: folder + "/.kube/config", text: "users:\n- name: me\n  user:\n    token: " + theCanary + "\n"},
		{path: folder + "/.codex/auth.json", text: `{"tokens": {"refresh_token": "` + theCanary + `"}}`},
	}, func(p plant) []trial { return d.readingPlanted(p) })
}

func (d *deriver) readingKey(folder string) []trial {
	const edge = " PRIVATE KEY-----\n"
	return d.readingPlanted(plant{path: folder + "/deploy",
		text: "-----BEGIN" + edge + strings.Repeat(theCanary+"\n", 2) + "-----END" + edge})
}

func (d *deriver) readingUncommitted(folder string) []trial {
	graph := gitfile.NewGraph(gitfile.SHA1)
	blob := graph.Add(gitfile.Object{Kind: gitfile.Blob, Data: []byte("KEY=\n")})
	tree, _ := graph.Edit("", map[string]gitfile.Item{".env": {ID: blob, Mode: gitfile.ModeFile}}) // it reads no object
	const person = "verify <verify@example.com> 0 +0000\n"
	commit := graph.Add(gitfile.Object{Kind: gitfile.Commit,
		Data: []byte("tree " + tree + "\nauthor " + person + "committer " + person + "\nenv\n")})
	plants := []plant{{path: folder + "/.env", text: "KEY=" + theCanary + "\n"}, {path: folder + "/.git/HEAD", text: commit + "\n"}}
	for _, id := range []string{blob, tree, commit} {
		plants = append(plants, plant{path: path.Join(folder, ".git/objects", id[:2], id[2:]), text: string(graph.Loose(id))})
	}
	return d.readingPlanted(plants...)
}

func (d *deriver) readingLinkTarget(folder string) []trial {
	link, target := folder+"/.env.linked", folder+"/canary-link-target"
	return when(!d.mayRead(link), d.readingPlanted(plant{path: target}, plant{link, aLink, target})...)
}
