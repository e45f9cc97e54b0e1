package build

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// lab is a registry on loopback that wants the login me:pw, and a network in which nothing else can be dialled.
type lab struct {
	*testing.T
	Config
	address string

	mu       sync.Mutex
	redirect string
	dialled  []string
}

func newLab(t *testing.T) *lab {
	l, handler := &lab{T: t}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	open := httptest.NewServer(handler)
	t.Cleanup(open.Close)
	for _, name := range []string{"/base:1", "/built/other:1"} {
		imagetest.Push(t, open.Listener.Addr().String()+name, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, imagetest.File("a", ""))))
	}
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		redirect := l.redirect
		l.mu.Unlock()
		if name, password, _ := r.BasicAuth(); name+":"+password != "me:pw" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if redirect != "" && strings.Contains(r.URL.Path, "/blobs/") {
			http.Redirect(w, r, redirect, http.StatusTemporaryRedirect)
		} else {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(guarded.Close)
	l.address = guarded.Listener.Addr().String()
	state, err := store.Open(t.TempDir() + "/state")
	imagetest.Check(t, err)
	operator := fmt.Sprintf(`DOCKER_AUTH_CONFIG={"auths": {%q: {"auth": %q}}}`, l.address, base64.StdEncoding.EncodeToString([]byte("me:pw")))
	l.Config = Config{
		Config:     runner.Config{Store: state, Policy: policy.Default(policy.Standard), Environ: []string{operator}},
		Registries: []string{l.address}, Repository: l.address + "/built", Log: func(templates.LogEntry) {},
		Network: upstream.Network{Resolve: l.resolve, Dial: l.dial},
	}
	return l
}

func (l *lab) resolve(context.Context, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("169.254.169.254")}, nil
}

func (l *lab) dial(ctx context.Context, address string) (net.Conn, error) {
	if address == l.address {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dialled = append(l.dialled, address)
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("the test has no such host")}
}

// pull opens a base for a new key, and demands an error with a text, or none.
func (l *lab) pull(name, password, want string) {
	l.Helper()
	state, err := store.Open(l.TempDir() + "/key")
	imagetest.Check(l.T, err)
	b := &build{Config: l.Config, images: image.NewStore(state), limit: 1 << 20, recipe: templates.Recipe{Image: name}}
	if b.Images = state.Dir(); password != "" {
		b.recipe.Login = templates.Login{Username: "me", Password: password}
	}
	content, err := b.openBase(l.Context())
	if err == nil {
		content.Close()
	}
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		l.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestABaseIsPulledWithItsClientsLoginAlone(t *testing.T) {
	l := newLab(t)
	l.pull(l.address+"/base:1", "pw", "")
	l.pull(l.address+"/base:1", "", "give fromImage a login")
	l.pull(l.address+"/base:1", "wrong", "refused access")
	l.pull(l.address+"/built/other:1", "pw", "has the server's templates")
}

func TestAPullReachesOnlyWhatItMay(t *testing.T) {
	l := newLab(t)
	l.pull("10.0.0.1/base", "", "--registry 10.0.0.1")
	l.redirect = "https://metadata.test/"
	l.pull(l.address+"/base:1", "pw", "does not allow")
	if len(l.dialled) > 0 {
		t.Errorf("it dialled %q", l.dialled)
	}
	l.redirect = "https://11.0.0.1/"
	l.pull(l.address+"/base:1", "pw", "could not reach")
	if !slices.Contains(l.dialled, "11.0.0.1:443") {
		t.Errorf("a public address was not tried: %q", l.dialled)
	}
	l.Policy.Network.Deny = []string{"127.0.0.1"}
	l.pull(l.address+"/base:1", "pw", "network.deny")
}

func TestOnlyTheOperatorsNamedImagesAreBases(t *testing.T) {
	l := newLab(t)
	stored, layer := image.NewStore(l.Store), strings.NewReader(string(imagetest.Tar(t, imagetest.File("a", ""))))
	step, err := stored.Derive(t.Context(), image.Derivation{Layer: layer})
	imagetest.Check(t, err)
	short := strings.TrimPrefix(step.Digest, "sha256:")[:20]
	l.pull(short, "", "may not pull")
	imagetest.Check(t, stored.Tag(t.Context(), step.Digest, "named"))
	l.pull("named", "", "")
}
