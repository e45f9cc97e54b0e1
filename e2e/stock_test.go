//go:build integration

package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// stockMirror serves npm's package double, and under any name a wheel with a module and a script.
func stockMirror(t *testing.T) string {
	mux := http.NewServeMux()
	mux.Handle("/", toolsNPMPackage(t))
	mux.HandleFunc("/simple/{name}/{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, `<a href="%[1]s-1.0-py3-none-any.whl">%[1]s-1.0-py3-none-any.whl</a>`, r.PathValue("name"))
	})
	mux.HandleFunc("/simple/{name}/{wheel}", func(w http.ResponseWriter, r *http.Request) {
		archive := zip.NewWriter(w)
		defer archive.Close()
		for name, text := range map[string]string{
			"NAME.py":                             "def main(): print('this is NAME')\n",
			"NAME-1.0.dist-info/METADATA":         "Metadata-Version: 2.1\nName: NAME\nVersion: 1.0\n",
			"NAME-1.0.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"NAME-1.0.dist-info/entry_points.txt": "[console_scripts]\nNAME = NAME:main\n",
			"NAME-1.0.dist-info/RECORD":           "",
		} {
			entry, _ := archive.Create(strings.ReplaceAll(name, "NAME", r.PathValue("name")))
			fmt.Fprint(entry, strings.ReplaceAll(text, "NAME", r.PathValue("name")))
		}
	})
	mirror := httptest.NewServer(mux)
	t.Cleanup(mirror.Close)
	return mirror.URL
}

func checkStock(h *sandboxtest.Host, sdk, path string, flags ...string) {
	mirror := strings.Replace(stockMirror(h.T), "127.0.0.1", "localhost", 1)
	h.Env = append(h.Env, "PATH="+path, "PIP_INDEX_URL="+mirror+"/simple", "NPM_CONFIG_REGISTRY="+mirror)
	policy, install := imageAptRepository(h)
	serve(h, append(flags, policy, "--use=pip", "--use=npm")...).NodeFile(sdk, "stock.mjs", "APT="+install, "MIRROR="+mirror).OK().Says("finished")
}

// An ordinary user's server has Debian's Python, and that of whoever runs the tests one with IPython.
func TestStockSandbox(t *testing.T) {
	t.Run("old", func(t *testing.T) {
		t.Parallel()
		checkStock(sandboxtest.New(t, "gvisor", false), "old", "/usr/bin:/bin:"+interpreterNodeFolder(t), "--env=GLASSROOM_IPYTHON=0")
	})
	t.Run("current", func(t *testing.T) {
		t.Parallel()
		path := interpreterTools(t, "conda") + ":/usr/bin:/bin:" + interpreterNodeFolder(t)
		checkStock(sandboxtest.New(t, "gvisor", os.Geteuid() == 0), "current", path)
	})
}

func TestStockAccountsOfImages(t *testing.T) {
	t.Parallel()
	busybox, err := os.ReadFile("/bin/busybox")
	imagetest.Check(t, err)
	base := []imagetest.Entry{imagetest.File("bin/busybox", string(busybox)).WithMode(0o755)}
	for _, name := range []string{"sh", "id", "touch", "stat", "ln"} {
		base = append(base, imagetest.Symlink("bin/"+name, "busybox"))
	}
	program := func(name, script string) imagetest.Entry {
		return imagetest.File(name, "#!/bin/sh\n"+script+"\n").WithMode(0o755)
	}
	owned := func(name string, id int) imagetest.Entry {
		entry := imagetest.File(name, "").WithMode(0o600)
		entry.Uid, entry.Gid = id, id
		return entry
	}
	const root, node = "root:x:0:0::/root:/bin/sh\n", "node:x:1000:1000::/home/node:/bin/sh\n"
	images := map[string][]imagetest.Entry{
		"taken": {
			imagetest.File("etc/passwd", root+node), owned("home/node/own", 1000), owned("home/user/own", 0),
			program("usr/bin/python3", "echo system"),
		},
		"later": {
			imagetest.File("etc/passwd", root+node+"user:x:1001:1001::/home/user:/bin/sh\n"),
			imagetest.File("etc/group", "root:x:0:\nnode:x:1000:\nuser:x:1001:\n"), owned("home/node/own", 1000), owned("home/user/own", 1001),
			program("usr/bin/python3", "echo system"), program("venv/bin/python", "echo own"), program("usr/bin/sudo", "exit 1").WithMode(0o4755),
		},
	}
	h, registry := sandboxtest.New(t, "gvisor", false), startRegistry(t)
	for name, entries := range images {
		config := v1.Config{Env: []string{"PATH=/venv/bin:/usr/bin:/bin"}}
		imagetest.Push(t, registry+"/"+name+":1", imagetest.Image(t, config, imagetest.Tar(t, base...), imagetest.Tar(t, entries...)))
		h.Glassroom("image", "pull", registry+"/"+name+":1").OK()
		h.Glassroom("template", "create", name, "--image", registry+"/"+name+":1").OK()
	}
	const script = `import {Sandbox} from 'e2b'
for (const template of ['taken', 'later']) {
  const s = await Sandbox.create(template)
  const sh = async (script, user) => (await s.commands.run(script, {user})).stdout.trim()
  console.log(template, await sh('echo >own && touch /tmp/new && ln /tmp/new . && echo $(id) $PWD $(python) $(sudo id -u)'))
  console.log(template, await sh('echo >own && echo $(id -un) $PWD $(stat -c %U own)', 'node'))
  if (template === 'later') console.log('its own sudo gives', await sh('/usr/bin/sudo id -un'))
}`
	const user = " uid=1000(user) gid=1000(user) groups=1000(user) /home/user "
	serve(h).Node("current", script).OK().Says("taken"+user+"system 0\n", "taken user /home/node user\n",
		"later"+user+"own 0\n", "later node /home/node node\n", "its own sudo gives root\n")
}
