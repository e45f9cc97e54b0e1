package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/cli/cli/config"
	filestore "github.com/docker/cli/cli/config/credentials"
	helpers "github.com/docker/docker-credential-helpers/client"
	helped "github.com/docker/docker-credential-helpers/credentials"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
)

// LoginFiles lists the files that may have the caller's logins, or name a program that has.
func LoginFiles(caller identity.Caller) []string {
	return slices.DeleteFunc([]string{
		filepath.Join(cmp.Or(caller.Getenv("DOCKER_CONFIG"), filepath.Join(caller.Home, ".docker")), "config.json"),
		caller.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(caller.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(cmp.Or(caller.Getenv("XDG_CONFIG_HOME"), filepath.Join(caller.Home, ".config")), "containers/auth.json"),
	}, func(file string) bool { return !filepath.IsAbs(file) }) // a relative path would be the project's
}

// credentials looks where Docker and then Podman keep theirs. Docker's own lookup
// is not used, since it takes no context and reads this process's environment.
func credentials(ctx context.Context, repo name.Repository, caller identity.Caller) (authn.Authenticator, error) {
	const variable = "DOCKER_AUTH_CONFIG"
	for _, place := range append([]string{variable}, LoginFiles(caller)...) {
		var auth authn.AuthConfig
		var err error
		if place == variable {
			auth, err = credentialsIn(ctx, strings.NewReader(caller.Getenv(variable)), repo, caller)
		} else {
			auth, err = credentialsInFile(ctx, place, repo, caller)
		}
		if err != nil {
			return nil, fmt.Errorf("read the credentials for %s in %s: %w", repo.RegistryStr(), place, err)
		}
		if auth != (authn.AuthConfig{}) {
			return authn.FromConfig(auth), nil
		}
	}
	return authn.Anonymous, nil
}

func credentialsInFile(ctx context.Context, file string, repo name.Repository, caller identity.Caller) (authn.AuthConfig, error) {
	f, err := os.Open(file)
	if errors.Is(err, fs.ErrNotExist) {
		return authn.AuthConfig{}, nil
	}
	if err != nil {
		return authn.AuthConfig{}, err
	}
	defer f.Close()
	return credentialsIn(ctx, f, repo, caller)
}

func credentialsIn(ctx context.Context, text io.Reader, repo name.Repository, caller identity.Caller) (auth authn.AuthConfig, err error) {
	settings, err := config.LoadFromReader(io.LimitReader(text, maxDocument))
	if err != nil {
		return auth, err
	}
	keys := []string{repo.RegistryStr()}
	if keys[0] == name.DefaultRegistry {
		keys = []string{authn.DefaultAuthKey, "docker.io"}
	}
	for _, key := range keys {
		helper, named := settings.CredentialHelpers[key]
		if !named {
			helper = settings.CredentialsStore
		}
		if helper != "" {
			auth, err = askHelper(ctx, "docker-credential-"+helper, key, caller)
		} else {
			found, _ := filestore.NewFileStore(settings).Get(key) // it only searches what was loaded
			auth = authn.AuthConfig{
				Username: found.Username, Password: found.Password,
				IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
			}
		}
		if err != nil || auth != (authn.AuthConfig{}) {
			break
		}
	}
	return auth, err
}

// helperProgram is a credential helper, as Docker's client for them takes it.
type helperProgram struct{ *exec.Cmd }

func (h helperProgram) Input(in io.Reader) { h.Stdin = in }

// askHelper runs a credential helper from the caller's PATH, in the caller's environment.
func askHelper(ctx context.Context, program, registry string, caller identity.Caller) (authn.AuthConfig, error) {
	var path string
	for _, folder := range filepath.SplitList(caller.Getenv("PATH")) {
		if path == "" && filepath.IsAbs(folder) {
			path, _ = exec.LookPath(filepath.Join(folder, program))
		}
	}
	if path == "" {
		return authn.AuthConfig{}, fmt.Errorf("%s is not on PATH; install it, or remove it from those settings", program)
	}
	found, err := helpers.Get(func(args ...string) helpers.Program {
		cmd := exec.CommandContext(ctx, path, args...)
		// A helper may ask the user to unlock a key.
		cmd.Env, cmd.Stderr, cmd.WaitDelay = append([]string{}, caller.Env...), os.Stderr, time.Second
		return helperProgram{cmd}
	}, registry)
	switch {
	case err != nil && helped.IsErrCredentialsNotFound(err):
		return authn.AuthConfig{}, nil
	case err != nil:
		return authn.AuthConfig{}, cmp.Or(context.Cause(ctx), err)
	case found.Username == "<token>":
		return authn.AuthConfig{IdentityToken: found.Secret}, nil
	}
	return authn.AuthConfig{Username: found.Username, Password: found.Secret}, nil
}
