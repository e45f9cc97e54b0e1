// Package registry is the read-only image registry that a sandbox's Docker engine pulls from. It serves stored images, and
// has the host fetch those that the policy allows. It runs on the host, and every name that it reads is hostile.
package registry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxRequests bounds the requests that read the store at once. Others wait.
const maxRequests = 16

const indexType = "application/vnd.oci.image.index.v1+json"

// Store is the host's images. Names are passed in full, as in docker.io/library/postgres:16.
type Store interface {
	// Names lists the stored names, in any spelling that Docker takes.
	Names() ([]string, error)
	// Open never fetches. Its error is fs.ErrNotExist for a name that is not stored. A digest is found only in its repository.
	Open(ctx context.Context, name string) (*Image, error)
	// Fetch stores an image from its registry, with the user's login, and makes every request with via. Zero maxBytes sets no bound.
	Fetch(ctx context.Context, name string, via http.RoundTripper, maxBytes int64) error
}

// Image is a stored image, which stays so until Close.
type Image struct {
	Manifest Document
	// Indexes are the lists of platforms through which it was pulled.
	Indexes []Document
	// Blobs are the digests of its configuration and its layers, which OpenBlob opens.
	Blobs    []string
	OpenBlob func(digest string) (io.ReadSeekCloser, error)
	Close    func() error
}

// Document is a manifest or an index.
type Document struct {
	Type string
	Data []byte
}

// Config is what a Registry needs.
type Config struct {
	Policy *policy.Policy
	Store  Store
	Events event.Sink
	Now    func() time.Time
	// Network returns what is in force now.
	Network func() Network
	// Dialer and Roots are the user's own, with nothing of the policy's: what is fetched is stored for every project.
	Dialer  *upstream.Dialer
	Roots   *upstream.Roots
	Rates   *quota.Rates
	Upload  *quota.Upload
	Secrets *secrets.Broker
	// Patience replaces, in tests, how long a request waits for a fetch.
	Patience time.Duration
}

// Network is the state of a sandbox's network.
type Network struct {
	Rules *policy.Rules
	// Ctx ends when the network is cut or narrowed anew.
	Ctx context.Context
	// Narrowed says that a server's client has restricted it.
	Narrowed bool
}

// Registry serves one sandbox.
type Registry struct {
	Config
	reading chan struct{}
	served  served
	fetches fetches

	mu sync.Mutex
	// recorded is when each pull was last recorded.
	recorded map[pull]time.Time
	// hosts is what KnowsHost found when it last listed them.
	hosts  []string
	listed time.Time
}

// New returns a Registry. It does no I/O.
func New(config Config) *Registry {
	return &Registry{
		Config: config, reading: make(chan struct{}, maxRequests), recorded: map[pull]time.Time{},
		served:  served{store: config.Store, images: map[string]*content{}},
		fetches: fetches{byName: map[string]*fetch{}, turns: make(chan struct{}, maxFetching)},
	}
}

// Close waits for the fetches, whose context must have ended, and lets go of the images. No request may be under way.
func (g *Registry) Close() {
	g.fetches.running.Wait()
	g.served.close()
}

// Known lists the registries that the policy or a stored image's name has.
func (g *Registry) Known() (registries []imagename.Name) {
	add := func(name imagename.Name) {
		if name.Path = ""; !slices.Contains(registries, name) {
			registries = append(registries, name)
		}
	}
	for _, entry := range g.Policy.Docker.Registries {
		scope, _ := imagename.ParseScope(entry) // the policy is valid
		add(scope)
	}
	for _, ref := range g.served.names() {
		add(ref.Repository)
	}
	return registries
}

// KnowsHost reports whether the Hub or a Known registry has that host. Any lookup may ask, so the answer may be a second old.
func (g *Registry) KnowsHost(host string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now := g.Now(); now.Sub(g.listed).Abs() >= time.Second {
		g.hosts, g.listed = imagename.Name{Host: imagename.Hub}.Hosts(), now
		for _, name := range g.Known() {
			g.hosts = append(g.hosts, name.Host)
		}
	}
	return slices.Contains(g.hosts, host)
}

// Serve answers a request that IsAPI, for the registry at HOST[:PORT].
func (g *Registry) Serve(w http.ResponseWriter, r *http.Request, registry string) {
	w.Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
	if err := g.serve(w, r, registry); err != nil {
		writeError(w, r, err)
	}
}

func (g *Registry) serve(w http.ResponseWriter, r *http.Request, registry string) error {
	c, _ := parseCall(r.URL.EscapedPath())
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	ref, err := c.reference(registry, r.URL.Query().Get("ns"))
	switch {
	case !reads || c.resource == upload:
		target := registry
		if err == nil {
			target = ref.Repository.String()
		}
		return g.refuse(pull{target, "push"}, policy.Decision{Rule: policy.DefaultRule, Reason: "images cannot be pushed or changed"},
			"To keep one, `docker save` it into the project.")
	case c.resource == version:
		serveDocument(w, r, Document{"application/json", []byte("{}")})
	case c.resource == catalog, c.resource == tags:
		return &apiError{http.StatusForbidden, "UNSUPPORTED", "Glassroom serves images by name, and lists no repositories or tags"}
	case err != nil:
		return &apiError{http.StatusBadRequest, "NAME_INVALID", "Glassroom cannot read that image's name: " + err.Error()}
	case c.resource == referrers:
		// After a 404, containerd would ask for them as a tag, and that would be a pull.
		serveDocument(w, r, Document{indexType, []byte(`{"schemaVersion":2,"mediaType":"` + indexType + `","manifests":[]}`)})
	case c.resource == blob:
		return g.serveBlob(w, r, ref)
	default:
		return g.serveManifest(w, r, ref)
	}
	return nil
}

// whileReading runs work once few enough other requests are reading the store.
func (g *Registry) whileReading(ctx context.Context, work func() error) error {
	select {
	case g.reading <- struct{}{}:
		defer func() { <-g.reading }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Registry) serveManifest(w http.ResponseWriter, r *http.Request, ref imagename.Reference) error {
	var found match
	find := func() (err error) {
		found, err = g.served.manifest(r.Context(), ref)
		return err
	}
	err := g.whileReading(r.Context(), find)
	// An image is in the store a moment before its fetch is in the record.
	if errors.Is(err, fs.ErrNotExist) || err == nil && g.fetches.isUnderWay(ref.String()) {
		if err := g.awaitFetch(r.Context(), ref, g.patienceOf(r)); errors.Is(err, errStillFetching) {
			return askAgain(w, r, ref)
		} else if err != nil {
			return err
		}
		err = g.whileReading(r.Context(), find)
	}
	if err != nil {
		return g.storeFailed(r.Context(), ref, err)
	}
	// Docker asks for a tag, and then for the digest that it was told.
	if !found.followsTag {
		g.record(pull{name: ref.String()}, audit.Event{
			Verdict: audit.Allowed, Outcome: audit.Succeeded, Op: "stored", Rule: "docker.engine", ImageDigest: found.digest,
		})
	}
	w.Header().Set("Docker-Content-Digest", found.digest)
	serveDocument(w, r, found.Document)
	return nil
}

func (g *Registry) serveBlob(w http.ResponseWriter, r *http.Request, ref imagename.Reference) error {
	var c *content
	if err := g.whileReading(r.Context(), func() error { c = g.served.withBlob(r.Context(), ref); return nil }); err != nil {
		return err
	}
	if c == nil {
		return &apiError{http.StatusNotFound, "BLOB_UNKNOWN", "no stored image of that repository has this blob"}
	}
	file, err := c.OpenBlob(ref.Digest)
	if err != nil {
		return g.storeFailed(r.Context(), c.name, err)
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Docker-Content-Digest", ref.Digest)
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func serveDocument(w http.ResponseWriter, r *http.Request, d Document) {
	w.Header().Set("Content-Type", d.Type)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(d.Data))
}

// storeFailed records the cause, which may have a path of the host, and keeps it from the sandbox.
func (g *Registry) storeFailed(ctx context.Context, ref imagename.Reference, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, errTooManyImages) {
		return g.refuse(pull{name: ref.String()}, policy.Decision{Rule: policy.DefaultRule, Reason: err.Error()}, "")
	}
	g.record(pull{name: ref.String()}, audit.Event{
		Verdict: audit.Allowed, Outcome: audit.Failed, Op: "stored", Rule: "docker.engine", Reason: err.Error(),
	})
	return &apiError{http.StatusInternalServerError, "UNKNOWN", "Glassroom could not read its stored image; `glassroom log` has the cause"}
}
