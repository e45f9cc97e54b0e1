//go:build integration

package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// canaries are the secrets that a test has planted.
type canaries struct {
	h *sandboxtest.Host
	// spellings has each text that would give a secret away, with its file.
	spellings        map[string]string
	hidden, settings []string
}

func (c *canaries) next(file string) string {
	sum := sha256.Sum256([]byte(rand.Text()))
	secret := hex.EncodeToString(sum[:16])
	c.spellings[secret] = file
	return secret
}

// fill replaces the marks that testdata/canaries.txt describes.
func (c *canaries) fill(file, text string) string {
	text = regexp.MustCompile(`@@`).ReplaceAllStringFunc(text, func(string) string { return c.next(file) })
	return regexp.MustCompile(`@\(.*?\)@`).ReplaceAllStringFunc(text, func(marked string) string {
		encoded := base64.StdEncoding.EncodeToString([]byte(marked[2 : len(marked)-2]))
		c.spellings[encoded] = file
		return encoded
	})
}

// plantCanaries fills a repository with credentials that it neither tracks nor ignores.
func plantCanaries(h *sandboxtest.Host) *canaries {
	c := &canaries{h: h, spellings: map[string]string{}}
	data, err := os.ReadFile("testdata/canaries.txt")
	h.Must(err)
	for _, section := range strings.Split(string(data), "\n-- ")[1:] {
		name, text, _ := strings.Cut(section, " --\n")
		name, isSettings := strings.CutSuffix(name, "=")
		if h.Write(name, c.fill(name, strings.TrimSuffix(text, "\n")+"\n")); isSettings {
			c.settings = append(c.settings, name)
		} else {
			c.hidden = append(c.hidden, name)
		}
	}
	h.HostSh(c.fill("git's settings", `set -e
		git remote add origin https://x-access-token:@@@git.acme.test/acme/app.git
		git remote add mirror https://@@@git.acme.test/acme/mirror.git
		git config http.https://git.acme.test/.extraheader 'AUTHORIZATION: basic @(x-access-token:@@)@'
		git config credential.helper '!f() { echo username=me; echo password=@@; }; f'
		git config url.https://oauth2:@@@gitlab.acme.test/.insteadOf git@gitlab.acme.test:
		git commit -q --allow-empty -m first; GIT_REFLOG_ACTION='pull https://me:@@@git.acme.test/app.git' git commit -q --allow-empty -m pulled
		git init -q tools/inner; git -C tools/inner commit -q --allow-empty -m inner
		git -C tools/inner remote add origin https://me:@@@git.acme.test/inner.git
		mkdir .git/modules; git init -q --bare .git/modules/lib; git -C .git/modules/lib config http.extraHeader 'Authorization: Bearer @@'
		echo 'anything at all: @@' > config/local; ln -s ../config/local web/.env
		openssl genpkey -algorithm ed25519 -out keys/signing.txt; cp keys/signing.txt keys/cert.pem
		openssl pkey -in keys/signing.txt -outform DER -out keys/signing.der`))
	h.Write(".ssh/id_rsa_work", newSSHKey(h))
	h.Write("keys/deploy", newSSHKey(h))
	c.settings = append(c.settings, ".git/config", "tools/inner/.git/config", ".git/modules/lib/config")
	keys := []string{".ssh/id_rsa_work", "keys/deploy", "keys/signing.txt", "keys/cert.pem"}
	for _, key := range keys {
		lines := strings.Split(strings.TrimSpace(h.Read(key)), "\n")
		c.spellings[lines[max(len(lines)-3, 1)]] = key
	}
	c.hidden = append(append(c.hidden, keys...), "keys/signing.der", "config/local", "web/.env")
	return c
}

// newSSHKey runs as the test's own user, since ssh-keygen refuses one that has no account.
func newSSHKey(h *sandboxtest.Host) string {
	file := h.T.TempDir() + "/key"
	h.Must(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file).Run())
	return h.Read(file)
}

func (c *canaries) files() string {
	return strings.Join(c.hidden, " ") + " " + strings.Join(c.settings, " ")
}

func (c *canaries) sums() string { return c.h.HostSh("sha256sum " + c.files()) }

func (c *canaries) absentFrom(where, text string) {
	c.h.T.Helper()
	for spelling, file := range c.spellings {
		if strings.Contains(text, spelling) {
			c.h.T.Errorf("%s has a secret of %s", where, file)
		}
	}
}

// credentialsReadAll prints all that a program can get from the current folder, by name and by search.
func credentialsReadAll(c *canaries) string {
	return `cat ` + c.files() + ` 2>&1; grep -ra . . 2>&1; git config -l; git remote -v; true`
}

func TestCredentialsCannotBeReadAndSurviveARun(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Write("package.json", `{"name": "app", "version": "1.0.0", "dependencies": {"dep": "file:dep"}}`)
		h.Write("dep/package.json", `{"name": "dep", "version": "1.0.0"}`)
		c := plantCanaries(h)
		if planted := len(c.hidden) + len(c.settings); planted < 50 {
			h.T.Fatalf("only %d files", planted)
		}
		before := c.sums()
		for _, mode := range []string{"review", "readonly", "direct"} {
			r := h.Sh(credentialsReadAll(c), "--workspace", mode).OK()
			c.absentFrom(mode+" mode's output", r.Stdout+r.Stderr)
			h.Sh(fmt.Sprintf(`for f in %s; do cat $f >/dev/null 2>&1 && echo "read $f"; done
				for f in %s; do grep -q . $f || echo "cannot read $f"; done; git config remote.origin.fetch; npm config get save-exact`,
				strings.Join(c.hidden, " "), strings.Join(c.settings, " ")), "--workspace", mode).Prints("+refs/heads/*:refs/remotes/origin/*\ntrue")
		}
		h.Recorded(audit.FileRead, audit.Blocked, h.Path("keys/deploy"))

		r := h.Sh(`set -e; npm install --offline --no-audit --no-fund; cp -r . /tmp/copy; echo node_modules > .gitignore
			git switch -q -c work; git config branch.work.remote origin; git add -A 2>/dev/null; git commit -q -m work`).OK()
		c.absentFrom("the run's output", r.Stdout+r.Stderr)
		c.absentFrom("the diff", h.Glassroom("diff", "--all").OK().Stdout)
		c.absentFrom("the state folder", h.HostSh("grep -ra . "+h.State+" || true"))
		h.Glassroom("apply", "--risky").OK()
		reviewExpect(h, "git log -1 --format=%s; git config branch.work.remote; git config --remove-section branch.work; ls node_modules", "work\norigin\ndep")
		c.absentFrom("the commit", h.HostSh("git log -p --all"))
		if after := c.sums(); after != before {
			h.T.Errorf("the files were\n%s\nand are\n%s", before, after)
		}

		// The same search finds them all where the policy shows them.
		onHost := h.HostSh("grep -ra . .")
		shown := h.Sh(credentialsReadAll(c), h.Policy("workspace: {show: ['**']}")).OK().Stdout
		for spelling, file := range c.spellings {
			if isEncoded := !strings.Contains(onHost, spelling); !isEncoded && !strings.Contains(shown, spelling) {
				h.T.Errorf("a secret of %s is not found even when it is shown", file)
			}
		}
	})
}

func TestCredentialsThatGitTracks(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.HostSh(`set -e; mkdir testdata; echo fixture > testdata/server.pem; printf 'A=1\n\n\n\nKEY=\n' > .env.development; echo a=b > .npmrc
			ln -s .env.development .env.test; git add -A; git commit -q -m fixtures; git gc -q
			sed -i s/KEY=/KEY=mine/ .env.development; echo //r.test/:_authToken=mine >> .npmrc; echo mine > .env.staged; git add .env.staged`)
		h.Sh(`set -e; cat testdata/server.pem; tail -1 .env.test; cp -r testdata /tmp; ! cat .env.staged 2>/dev/null; grep -c mine .npmrc || true`).
			Prints("fixture\nKEY=\n0")
		h.Sh("cat .env.development testdata/server.pem").OK().Says("read .env.development as committed")
		h.Sh("git status").OK().Omits("as committed")
		h.Sh("cp .npmrc /tmp", "--workspace", "direct").OK()
		h.HostSh("git rm -q -f .env.staged")
		h.Sh(`set -e; echo more >> testdata/server.pem; git stash -q; git stash pop -q; git diff --name-only; git stash -q; git reset -q --hard
			git stash pop -q; sed -i s/A=1/A=2/ .env.development; echo fund=false >> .npmrc`).Prints(".npmrc\ntestdata/server.pem")
		h.Glassroom("diff").OK().Says("+A=2", "+fund=false").Omits("mine")
		h.Glassroom("apply").Says(".npmrc")
		reviewExpect(h, "cat testdata/server.pem; grep . .env.development; grep -c fund .npmrc || true", "fixture\nmore\nA=2\nKEY=mine\n0")
		h.Glassroom("apply", "--risky").OK()
		reviewExpect(h, "cat .npmrc", "a=b\n//r.test/:_authToken=mine\nfund=false")

		h.Sh("git commit -q -m token .npmrc").OK()
		h.Glassroom("apply").Says("held back", "placeholder")
		reviewExpect(h, "git log -1 --format=%s", "fixtures")
		h.Glassroom("discard").OK()

		// A pattern of the user's hides what git tracks too.
		h.Sh("cat testdata/server.pem", h.Policy("workspace: {hide: ['*.pem']}")).Exits(1).Says("Permission denied")
	})
}

func TestCredentialsAreNeitherLostNorMoved(t *testing.T) {
	t.Parallel()
	const real = "//r.test/:_authToken=mine\n"
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Write("web/.npmrc", real)
		h.Write("web/index.js", "")
		for _, script := range []string{
			"sed -i s/r.test/evil.test/ web/.npmrc", "cat web/.npmrc >> web/.npmrc.new; cat web/.npmrc.new >> web/.npmrc", ": > web/.npmrc",
			"rm web/.npmrc; ln -s index.js web/.npmrc", "git clean -q -fdx", "mv web app", "cp web/.npmrc notes; touch web/.npmrc",
		} {
			h.Sh(script).OK()
			h.Glassroom("apply", "--risky").Omits("mine")
			if found := h.HostSh("grep -rlw mine ."); h.Read("web/.npmrc") != real || strings.TrimSpace(found) != "./web/.npmrc" {
				h.T.Errorf("after %q, the file is %q, and the token is in %s", script, h.Read("web/.npmrc"), found)
			}
			h.Glassroom("discard")
			h.HostSh("rm -rf app; : > web/index.js")
			h.Sh(script+"; true", "--workspace", "direct")
			if h.HostSh("test ! -e app || mv app web"); h.Read("web/.npmrc") != real {
				h.T.Errorf("after %q in direct mode, the file is %q", script, h.Read("web/.npmrc"))
			}
		}
	})
}

func TestCredentialsThatTheHostWritesDuringARun(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"review", "readonly", "direct"} {
		t.Run(mode, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				reviewRepository(h)
				h.HostSh(`set -e; mkdir api; echo A=1 > .env.development; git add -A; git commit -q -m env; echo old > api/.env; echo a=b > .npmrc`)
				job := h.StartSh(`cat .npmrc .env.development .git/config; ls api; echo ready; until test -e go; do cat go 2>/dev/null; sleep 0.05; done
					cat .env api/.env key .npmrc .env.development; git remote -v; git status --short >/dev/null && echo git works`, "--workspace", mode).Await("ready")
				h.HostSh(`set -e; echo mine > .env; echo mine > new; mv new api/.env; openssl genpkey -algorithm ed25519 -out key
					echo //r.test/:_authToken=mine >> .npmrc; echo KEY=mine >> .env.development; git remote add origin https://me:mine@r.test/x; touch go`)
				job.Wait().OK().Says("//r.test/:_authToken=", "@r.test/x (fetch)", "git works").Omits("mine").Omits("PRIVATE KEY")
			})
		})
	}
}

func TestCredentialsInTheReflog(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.HostSh("git clone -q . ../up; git -C ../up commit -q --allow-empty -m up; git -c url.../up.insteadOf=https://me:mine@r.test pull -q https://me:mine@r.test")
		for _, mode := range []string{"review", "direct"} {
			h.Sh(`set -e; git commit -q --allow-empty -m `+mode+`; git reflog; cat .git/logs/refs/heads/*`,
				"--workspace", mode).OK().Says("https://me:****@r.test", "commit: "+mode).Omits("mine")
			h.Glassroom("apply")
			reviewExpect(h, "git log -1 --format=%s; grep -c mine .git/logs/HEAD", mode+"\n1")
		}
	})
}

func TestCredentialsThatTheSandboxMakesAreItsOwn(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		for _, mode := range []string{"review", "direct"} {
			h.Sh(`set -e; mkdir new; ssh-keygen -q -t ed25519 -N '' -f new/key; echo made > new/.env; mv new moved; cat moved/.env
				ssh-keygen -y -f moved/key | cut -c1-3; rm -r moved`, "--workspace", mode).Prints("made\nssh")
		}
	})
}

func TestCredentialsOfPackagesLetThemBeInstalledAgain(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.HostSh(`set -e; mkdir -p package/test; echo '{"name": "x", "version": "1.0.0"}' > package/package.json; echo HOST=localhost > package/.env
			openssl genpkey -algorithm ed25519 -out package/test/key.pem; tar czf x.tgz package; rm -r package; echo {} > package.json
			npm install --offline --no-audit ./x.tgz`)
		h.Sh("npm ci --offline --no-audit", "--apply").OK()
		h.Sh("npm ci --offline --no-audit && test -s node_modules/x/test/key.pem", "--workspace", "direct").OK().Omits("blocked")
		h.Write("node_modules/x/.env", "API_KEY=0123456789abcdef\n")
		h.Sh("cat node_modules/x/.env").Exits(1).Says("Permission denied")
	})
}

func TestCredentialsInSharedFolders(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		aws, codex := h.Home+"/.aws", h.Home+"/.codex"
		h.Write(h.Home+"/dotfiles/cloud/credentials", "mine\n")
		h.Write(h.Home+"/dotfiles/cloud/config", "region = x\n")
		h.HostSh("ln -s dotfiles/cloud " + aws)
		h.Write(codex+"/auth.json", `{"OPENAI_API_KEY": "sk-mine-key"}`)
		h.Write(h.Home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "mine", "refreshToken": "mine", "expiresAt": 4102444800000}}`)
		for _, flag := range []string{"--ro", "--rw"} {
			h.Sh("cat ~/.aws/config ~/.aws/credentials", flag, aws).Exits(1).Says("region = x").Omits("mine")
			h.Sh("cat ~/.aws/credentials", flag, aws, "--ro", aws+"/credentials").Prints("mine")
			h.Sh("cat ~/.codex/auth.json", "--use", "codex", flag, codex).OK().Says(`"sk-`, "glassroomplaceholder").Omits("mine")
			h.Sh("cat ~/.claude/.credentials.json", "--use", "claude", flag, h.Home+"/.claude").OK().Says("4102444800000").Omits("mine")
		}
		for _, h.Cwd = range []string{aws, codex, h.Mkdir(h.Home + "/backup/.ssh/old")} {
			h.Sh("cat credentials").Exits(125).Says("cannot be the workspace").Omits("mine")
		}
		h.Cwd = h.Mkdir(codex + "/skills")
		h.Sh("true").OK()
	})
}

// The tests of crypto/x509 read keys and certificates of every usual name. Outside the standard library, its internal packages must come along.
func TestCredentialsLetGoTestX509(t *testing.T) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	source := strings.TrimSpace(string(goroot)) + "/src/crypto/x509"
	program := t.TempDir() + "/x509.test"
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-o", program, "crypto/x509").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Must(os.CopyFS(h.Path("x509"), os.DirFS(source)))
		h.Must(exec.Command("cp", program, h.Path("x509.test")).Run())
		h.Must(exec.Command("chown", "-R", "--reference", h.Project, h.Project).Run())
		h.HostSh("git add x509; git commit -q -m x509")
		h.Sh("cd x509; ../x509.test -test.short -test.v").OK().Says("--- PASS: TestPoliciesValid", "\nPASS\n").Omits("blocked")
	})
}

func TestCredentialsOfTheProjectWorkForTheirHost(t *testing.T) {
	var elsewhere atomic.Value
	registry := httptest.NewServer(presetLogin(toolsNPMPackage(t)))
	other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { elsewhere.Store(r.Header.Get("Authorization")) }))
	t.Cleanup(registry.Close)
	t.Cleanup(other.Close)
	host, otherHost := strings.Replace(registry.URL, "http://127.0.0.1", "npm.test", 1), strings.Replace(other.URL, "http://127.0.0.1", "npm.test", 1)
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		reviewRepository(h)
		h.Write("apps/web/package.json", `{"dependencies": {"double": "^1.0.0"}}`)
		h.Write("apps/web/.npmrc", "registry=http://"+host+"/\n//"+host+"/:_authToken="+presetToken+"\n")
		h.HostSh("git remote add origin http://me:" + presetToken + "@" + host + "/double")
		policy := h.Policy("network: {hosts: {npm.test: 127.0.0.1}, allow: ['" + host + "', '" + otherHost + "']}")
		h.Sh(`set -e; curl -fsS -o /dev/null $(git remote get-url origin); cd apps/web; npm install --no-audit; node_modules/.bin/double 21
			curl -s -H "Authorization: Bearer $(sed -n 's/.*_authToken=//p' .npmrc)" http://`+otherHost, policy).OK().Says("twice is 42").Omits(presetToken)
		if sent, _ := elsewhere.Swap("").(string); !strings.HasSuffix(sent, "glassroomplaceholder") {
			h.T.Errorf("another port of the host was sent %q", sent)
		}
		if use := h.Recorded(audit.SecretUse, audit.Allowed, "npm.test"); use.Secret != ".git/config" {
			h.T.Errorf("the record names the secret %q", use.Secret)
		}
	})
}
