package main

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/bench/start/bare"
)

func prepare(dir, glassroom string) ([]runner, error) {
	project, settings := dir+"/project", dir+"/srt.json"
	const noNetwork = `{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`
	if err := errors.Join(os.Mkdir(project, 0o755), os.WriteFile(settings, []byte(noNetwork), 0o644)); err != nil {
		return nil, err
	}
	runsc, err := bare.BuildRunsc()
	if err != nil {
		return nil, err
	}
	inProject := func(prefix ...string) func(...string) (*exec.Cmd, error) {
		return func(args ...string) (*exec.Cmd, error) {
			cmd := exec.Command(prefix[0], slices.Concat(prefix[1:], args)...)
			cmd.Dir, cmd.Env = project, append(os.Environ(), "GLASSROOM_HOME="+dir+"/state")
			return cmd, nil
		}
	}
	started := 0
	inBundle := func(runtime ...string) func(...string) (*exec.Cmd, error) {
		return func(args ...string) (*exec.Cmd, error) {
			started++
			cmd, _ := inProject(runtime...)("run", "--bundle", dir, "bench-"+strconv.Itoa(os.Getpid())+"-"+strconv.Itoa(started))
			return cmd, bare.WriteBundle(dir, args)
		}
	}
	return []runner{
		{"gvisor", inProject(glassroom, "run", "--")},
		{"container", inProject(glassroom, "run", "--isolation=container", "--")},
		{"srt", inProject("srt", "--settings", settings)},
		// Bare: no network to set up, no cgroup to join, and no layer.
		{"runsc", inBundle(runsc, "--root", dir+"/runsc", "--network=none", "--ignore-cgroups", "--overlay2=none")},
		{"runc", inBundle("runc", "--root", dir+"/runc")},
	}, nil
}
