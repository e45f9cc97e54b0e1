package main

import (
	"os"
	"os/exec"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// Both sides run the same web server, in the same root, until the same command succeeds.
const (
	port         = "8000"
	page         = "served from a snapshot"
	startCommand = "python3 -m http.server " + port + " --bind 127.0.0.1 --directory /srv 2>/dev/null"
	// readyCommand prints the page, and starts no program.
	readyCommand = `exec 3<>/dev/tcp/127.0.0.1/` + port + ` && printf 'GET / HTTP/1.0\r\n\r\n' >&3 &&
{ read -r -N 4096 reply <&3; echo "$reply"; }`
)

// fillRoot copies the host's bash and Python, with the libraries that they need.
const fillRoot = `mkdir -p usr/bin usr/lib usr/lib64 etc srv tmp
for folder in bin lib lib64; do ln -s usr/$folder $folder; done
cp -L /bin/bash /usr/bin/python3 /bin/sleep usr/bin
ln -s bash usr/bin/sh
library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
cp -a $library usr/lib
cp -L --parents $(ldd usr/bin/* .$library/lib-dynload/*.so | grep -o '[[:space:]]/[^ ]*' | sort -u) .
echo root:x:0:0::/root:/bin/bash >etc/passwd
echo root:x:0: >etc/group
echo "$0" >srv/index.html`

func makeRoot(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	fill := exec.Command("sh", "-ec", fillRoot, page)
	fill.Dir = dir
	return kit.Run(fill, "")
}
