package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/docker"
)

// checkDocker says whether the host has the programs for --use docker. Most runs need none, so it never fails.
func (d *diagnosis) checkDocker() {
	isProgram := func(file string) bool { _, err := exec.LookPath(file); return err == nil }
	found, err := docker.Find(os.Getenv("PATH"), isProgram)
	if missing, ok := errors.AsType[*docker.MissingError](err); ok {
		err = fmt.Errorf("--use docker lacks %s\nInstall them if you want Docker inside a sandbox: %s",
			strings.Join(missing.Names, ", "), docker.Install)
	}
	detail := "--use docker has its programs, and Compose"
	if found.Compose == "" && !isProgram(filepath.Join(os.Getenv("HOME"), ".docker/cli-plugins/docker-compose")) {
		detail = "--use docker has its programs; for `docker compose`, install Compose too"
	}
	d.add("docker", detail, err, checkWarning)
}
