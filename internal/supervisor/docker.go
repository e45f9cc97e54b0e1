package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	programs "github.com/glassroom-sandbox/glassroom/internal/image/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// planDocker gives the root what an engine needs. Nothing starts until a client connects.
func (s *Sandbox) planDocker() error {
	if !s.spec.Docker {
		return nil
	}
	plan := &s.spec.Root
	view := rootfs.NewView(plan, s.sharedBinds())
	found, err := programs.Find(environ.Get(plan.Env, "PATH"), func(name string) bool {
		file, err := view.Resolve(name)
		return err == nil && isProgram(file.Host)
	})
	if err != nil {
		where := "on this machine"
		if plan.Base != "" {
			where = "in the image " + s.policy.Image
		}
		return s.policy.Fault("docker.engine", where+", "+err.Error())
	}
	starter, err := helper.Engine.Path(s.cacheState())
	if err != nil {
		return err
	}
	settings, err := json.Marshal(docker.Settings{Trust: trustVariables(plan.Env), Programs: map[string]string{
		"dockerd": found.Dockerd, "containerd": found.Containerd, "containerd-shim-runc-v2": found.Shim, "runc": found.Runc,
		"docker-proxy": found.Proxy, "iptables": found.Iptables,
	}})
	if err != nil {
		return err
	}
	plan.Binds = append(plan.Binds, rootfs.Bind{Source: starter, Target: docker.Starter, Personal: true})
	plan.Files = append(plan.Files, rootfs.File{Path: docker.SettingsFile, Data: settings})
	for _, folder := range []string{docker.Run, docker.Config, docker.Storage} {
		if _, err := view.Resolve(folder); err != nil {
			plan.Files = append(plan.Files, rootfs.File{Path: folder, Mode: fs.ModeDir | 0o755})
		}
	}
	switch usual, err := view.Resolve("/var/run"); {
	case err != nil:
		plan.Links = append(plan.Links, rootfs.Link{Path: "/var/run", Target: docker.Run})
	case usual.Path != docker.Run:
		plan.Links = append(plan.Links, rootfs.Link{Path: "/var/run/docker.sock", Target: docker.Socket})
	}
	return s.planDockerPlugins(found)
}

// restEngine stops the engine, which starts again when the result is closed or the sandbox is restored.
func (s *Sandbox) restEngine(ctx context.Context, stopContainers bool) (resting io.Closer, err error) {
	// Docker gives a container ten seconds to stop.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err = s.whileRunning(func() (err error) {
		resting, err = s.openRequest(ctx, &control.Request{Op: control.OpRestEngine, Force: stopContainers})
		return err
	})
	if _, refused := errors.AsType[*control.Refusal](err); refused {
		return nil, errclass.Unsupported("running containers cannot be saved; stop them first, or save the files only")
	} else if err != nil {
		return nil, fmt.Errorf("stopping Docker's engine: %w", err)
	}
	return resting, nil
}

func isProgram(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// trustVariables picks what the gateway has added for its CA. A list's other entries are the sandbox's, and mean nothing in a container.
func trustVariables(env []string) (trust []string) {
	for _, pair := range latest(env) {
		name, value, _ := strings.Cut(pair, "=")
		if first := strings.FieldsFunc(value, func(r rune) bool { return r == ':' || r == ' ' }); len(first) > 0 &&
			strings.Contains(first[0], docker.Trust+"/") && !strings.Contains(first[0], runFiles) {
			trust = append(trust, name+"="+first[0])
		}
	}
	return trust
}

// planDockerPlugins makes `docker compose` and `docker buildx` work where they are in the caller's
// ~/.docker, which no sandbox gets, or where there is only a docker-compose on PATH.
func (s *Sandbox) planDockerPlugins(found programs.Programs) error {
	plan := &s.spec.Root
	if home := s.shareAt(plan.Home); home >= 0 && !s.spec.Shares[home].Private {
		return nil // the caller's own, with its settings
	}
	binds, links := len(plan.Binds), len(plan.Links)
	for _, name := range []string{"docker-compose", "docker-buildx"} {
		inside := path.Join(docker.Plugins, name)
		own, err := filepath.EvalSymlinks(filepath.Join(s.getenv("HOME"), ".docker", "cli-plugins", name))
		switch {
		case err == nil && plan.Base == "" && path.IsAbs(own) && isProgram(own):
			plan.Binds = append(plan.Binds, rootfs.Bind{Source: own, Target: inside, Personal: true})
		case path.Base(found.Compose) == name && !found.ComposeIsPlugin():
			plan.Links = append(plan.Links, rootfs.Link{Path: inside, Target: found.Compose})
		}
	}
	if len(plan.Binds) == binds && len(plan.Links) == links {
		return nil
	}
	return s.startHome(".docker/config.json", `{"cliPluginsExtraDirs": ["`+docker.Plugins+`"]}`+"\n")
}
