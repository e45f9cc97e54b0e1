package build

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/registry"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// openBase brings the image that a recipe starts from into the key's store.
func (b *build) openBase(ctx context.Context) (*image.Content, error) {
	if from := b.recipe.From; from != nil {
		b.Log.Printf(templates.Info, b.step, "FROM TEMPLATE %s", from.Name)
		content, err := b.openTemplate(ctx, from.Image)
		if err != nil {
			return nil, hostError{err}
		}
		return content, nil
	}
	name := b.recipe.Image
	ref, err := imagename.ParseReference(name)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not an image's name; write one like python:3.12 or ghcr.io/acme/app:1", name)
	}
	b.Log.Printf(templates.Info, b.step, "FROM %s", name)
	if digest := b.storedByName(name); digest != "" {
		return b.copyStored(ctx, digest)
	}
	if content, err := b.images.Content(ctx, ref.String()); err == nil && b.recipe.Force {
		content.Close()
	} else if err == nil {
		return content, nil
	}
	info, err := b.pull(ctx, ref)
	if err != nil {
		return nil, err
	}
	return b.images.Content(ctx, info.Digest)
}

// openTemplate is for a name that the operator or an earlier build has chosen, and no client.
func (b *build) openTemplate(ctx context.Context, name string) (*image.Content, error) {
	if strings.HasPrefix(name, "sha256:") && b.recipe.From.Owner != "" {
		return b.images.Content(ctx, name)
	}
	stored := image.NewStore(b.Store)
	digest, err := stored.Digest(name)
	if errors.Is(err, image.ErrNotFound) {
		var info image.Info
		info, err = stored.Fetch(ctx, name, image.Options{Caller: b.operator()})
		digest = info.Digest
	}
	if err != nil {
		return nil, err
	}
	return b.copyStored(ctx, digest)
}

// storedByName finds one of the operator's images. Those without a name are no client's to use.
func (b *build) storedByName(name string) string {
	stored := image.NewStore(b.Store)
	digest, err := stored.Digest(name)
	if err != nil {
		return ""
	}
	all, _ := stored.List() // then the pull is tried
	if !slices.ContainsFunc(all, func(info image.Info) bool { return info.Digest == digest && len(info.Names) > 0 }) {
		return ""
	}
	return digest
}

// copyStored copies one of the operator's images to the key, unless that has been done.
func (b *build) copyStored(ctx context.Context, digest string) (*image.Content, error) {
	if b.Images == b.Store.Dir() {
		return b.images.Content(ctx, digest)
	}
	name := "glassroom.invalid/stored:" + strings.TrimPrefix(digest, "sha256:")
	if content, err := b.images.Content(ctx, name); err == nil {
		return content, nil
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, hostError{err}
	}
	exported := make(chan error)
	go func() {
		err := image.NewStore(b.Store).Export(ctx, digest, writer, nil)
		writer.Close()
		exported <- err
	}()
	_, err = b.images.ImportFile(ctx, reader, image.ImportOptions{Name: name})
	reader.Close()
	if exportErr := <-exported; err != nil {
		return nil, hostError{errors.Join(err, exportErr)}
	}
	return b.images.Content(ctx, name)
}

// pull downloads what a client has named, with that client's login and never the operator's.
func (b *build) pull(ctx context.Context, ref imagename.Reference) (image.Info, error) {
	rules, err := b.pullRules(ref.Repository)
	if err != nil {
		return image.Info{}, err
	}
	room, err := b.room()
	if err != nil {
		return image.Info{}, err
	}
	via := b.transport(rules, ref.Repository)
	defer via.CloseIdleConnections()
	options := image.Options{Caller: clientOf(ref.Repository, b.recipe.Login), Transport: via, MaxBytes: room}
	told := time.Now()
	options.Progress = func(done, total int64) {
		if time.Since(told) > 5*time.Second {
			told = time.Now()
			b.Log.Printf(templates.Info, b.step, "pulled %d of %d MiB", done>>20, total>>20)
		}
	}
	info, err := b.images.Fetch(ctx, ref.String(), options)
	if err != nil {
		return info, b.explainPull(ref, err)
	}
	return info, nil
}

func (b *build) pullRules(repository imagename.Name) (*policy.Rules, error) {
	if own, err := imagename.ParseScope(b.Repository); err == nil && own.Covers(repository) {
		return nil, errors.New("that repository has the server's templates; start from one of yours with fromTemplate")
	}
	if b.Policy.Level == policy.Strict {
		return nil, fmt.Errorf("at level strict the server pulls nothing; its operator can store %s with `glassroom image pull`", repository)
	}
	p := policy.Default(policy.Standard)
	p.User, p.Filesystem.Root, p.Network.Deny = policy.UserRoot, policy.RootEphemeral, b.Policy.Network.Deny
	p.Docker = policy.Docker{Engine: true, Registries: slices.Concat(b.Registries, b.Policy.Docker.Registries)}
	rules, err := p.Compile()
	if err != nil {
		return nil, hostError{err}
	}
	switch d := rules.Pull(repository.String()); {
	case d.Allowed():
		return rules, nil
	case d.Rule == "docker.registries":
		return nil, fmt.Errorf("the server may not pull %s; its operator can allow that with `glassroom serve --registry %s`, "+
			"or on a cluster in settings.yaml", repository, repository.Registry())
	default:
		return nil, fmt.Errorf("the server may not pull %s: it is %s", repository, d.Reason)
	}
}

func (b *build) transport(rules *policy.Rules, repository imagename.Name) *http.Transport {
	host := gateway.UpstreamFrom(func(name string) string { return environ.Get(b.Environ, name) })
	roots, _ := upstream.NewRoots(host.RootFile, nil) // only a policy's own files can fail it
	guard := &registry.Guard{Dialer: upstream.NewDialer(b.Network, host.Proxy, roots), Repository: repository}
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			_, conn, err := guard.Dial(ctx, rules, address)
			return conn, err
		},
		TLSClientConfig:     &tls.Config{RootCAs: roots.Pool()},
		TLSHandshakeTimeout: time.Minute, ResponseHeaderTimeout: time.Minute, MaxResponseHeaderBytes: 512 << 10,
	}
}

// clientOf is a caller who has one login and nothing else.
func clientOf(repository imagename.Name, login templates.Login) image.Caller {
	if login == (templates.Login{}) {
		return image.Caller{}
	}
	type entry struct {
		Auth string `json:"auth"`
	}
	server := repository.Registry()
	if repository.Host == imagename.Hub {
		server = authn.DefaultAuthKey
	}
	auth := entry{base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))}
	settings, _ := json.Marshal(map[string]map[string]entry{"auths": {server: auth}}) // strings always encode
	return image.Caller{Env: []string{"DOCKER_AUTH_CONFIG=" + string(settings)}}
}

// explainPull leaves out the server's addresses, resolver and proxy.
func (b *build) explainPull(ref imagename.Reference, err error) error {
	_, isRefused := errors.AsType[*upstream.AddressError](err)
	_, isNetwork := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, image.ErrTooLarge):
		return errNoRoom
	case b.isHosts(err):
		return err
	case isRefused:
		return fmt.Errorf("pulling %s needs a host or an address that the server's policy does not allow", ref)
	case isNetwork:
		return fmt.Errorf("the server could not reach %s, as %s; its operator can store the image with `glassroom image import`",
			ref.Repository.Registry(), upstream.Explain(err))
	}
	login := "`docker login " + ref.Repository.Registry() + "`"
	return errors.New(strings.NewReplacer(login, "give fromImage a login", "`docker login index.docker.io`", "give fromImage a login").
		Replace(err.Error()))
}
