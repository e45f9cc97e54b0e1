//go:build integration

package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// The old SDK gets the host's files as its root, and the current one an image.
func TestVolumesToTheSDKs(t *testing.T) {
	busybox, err := os.ReadFile("/bin/busybox")
	imagetest.Check(t, err)
	files := []imagetest.Entry{imagetest.File("bin/busybox", string(busybox)).WithMode(0o755), imagetest.File("etc/profile", "")}
	for _, name := range []string{"sh", "cat", "head", "mkfifo", "sleep", "touch"} {
		files = append(files, imagetest.Symlink("bin/"+name, "busybox"))
	}
	image := startRegistry(t) + "/small:1"
	imagetest.Push(t, image, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, files...)))

	h := sandboxtest.New(t, "gvisor", os.Geteuid() == 0)
	h.Glassroom("image", "pull", image).OK()
	h.Glassroom("template", "create", "small", "--image", image).OK()
	templates := map[string]string{"old": "base", "current": "small"}
	serve(h, "--warm=0").As(newKey(h, "--volume-storage=32MiB")).eachSDK(func(s *server, sdk string) {
		s.NodeFile(sdk, "volume_content.mjs").OK()
		s.NodeFile(sdk, "volume_mounts.mjs", "TEMPLATE="+templates[sdk]).OK()
	})
}

func TestMicroVMMountsAVolume(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	serve(h, slices.Concat(h.KindFlags(), []string{"--warm=0"})...).As(newKey(h, "--volume-storage=4MiB")).Node("current", `
		import { Sandbox, Volume } from 'e2b'
		const slowly = { requestTimeoutMs: 120_000, timeoutMs: 300_000 }
		const volume = await Volume.create('data')
		await volume.writeFile('/note', 'uploaded ')
		const sandbox = await Sandbox.create({ ...slowly, volumeMounts: { '/mnt/data': volume } })
		await sandbox.commands.run('echo -n "user " >>/mnt/data/note', slowly)
		await sandbox.pause()
		await sandbox.connect(slowly)
		await sandbox.commands.run('cd /mnt/data; echo -n "root " >>note; head -c 5M /dev/zero >big || { rm big; echo full >>note; }',
			{ ...slowly, user: 'root' })
		console.log((await volume.readFile('/note')).trim())
		await sandbox.kill()`).OK().Prints("uploaded user root full")
}

// filesWith lists the files below dir that contain text.
func filesWith(h *sandboxtest.Host, dir, text string) (found []string) {
	h.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(text)) {
			found = append(found, path)
		}
		return err
	}))
	return found
}

func TestAnEncryptedPauseLeavesNothingInTheClear(t *testing.T) {
	const secret = "nobody-may-read-this"
	const encrypt = "audit: {encrypt_to: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}\n"
	for _, audit := range []string{"", encrypt} {
		h := sandboxtest.New(t, "gvisor", false)
		s := serve(h, "--warm=0", "--policy="+h.Write("served.yaml", "version: 1\n"+audit))
		b := s.Create(`"envVars":{"SECRET":"` + secret + `"}`)
		b.Sh("echo $SECRET > file; echo $SECRET > /dev/shm/memory")
		s.Ask("POST", b.Path("/pause"), "").Is(204)
		if found := filesWith(h, h.State, secret); (len(found) == 0) != (audit == encrypt) {
			t.Errorf("with the policy %q, the secret is in %q", audit, found)
		}
		s.Ask("POST", b.Path("/resume"), "{}").Is(201)
		if got := b.Sh("cat file /dev/shm/memory"); got != secret+"\n"+secret {
			t.Errorf("after the resume it has %q", got)
		}
	}
}
