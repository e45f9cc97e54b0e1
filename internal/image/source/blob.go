package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// blobClient downloads the blobs of one repository. The library cannot ask for a range.
type blobClient struct {
	repo   name.Repository
	client *http.Client
}

// open asks by digest, which leaves unused any other address that a manifest gives.
func (c blobClient) open(ctx context.Context, digest v1.Hash, offset int64) (body io.ReadCloser, start int64, err error) {
	path := fmt.Sprintf("/v2/%s/blobs/%s", c.repo.RepositoryStr(), digest)
	address := url.URL{Scheme: c.repo.Scheme(), Host: c.repo.RegistryStr(), Path: path}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, 0, err
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := c.client.Do(request)
	if err != nil {
		// The address of a redirect, which the outer error has, often carries a signature.
		return nil, 0, fmt.Errorf("reach %s: %w", c.repo.RegistryStr(), errors.Unwrap(err))
	}
	continues := strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset))
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		return response.Body, 0, nil
	case status == http.StatusPartialContent && continues:
		return response.Body, offset, nil
	case offset > 0:
		response.Body.Close()
		return c.open(ctx, digest, 0)
	}
	defer response.Body.Close()
	return nil, 0, transport.CheckError(response, http.StatusOK)
}

// checkRedirect keeps a registry from sending a download on to a private address, as the library does for manifests.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	const mostRedirects = 10
	host := next.URL.Hostname()
	switch {
	case len(earlier) >= mostRedirects:
		return fmt.Errorf("it redirects more than %d times", mostRedirects)
	case host != earlier[0].URL.Hostname() && isPrivateAddress(host):
		return fmt.Errorf("it redirects to the address %.100s, which is not a public one", host)
	}
	return nil
}

// numberAtEnd matches the old spellings of an address, such as 127.1 and 0x7f000001. No host name ends so.
var numberAtEnd = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(^|\.)(\d+|0x[0-9a-f]*)\.?$`) })

func isPrivateAddress(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		return numberAtEnd().MatchString(host)
	}
	return address.IsPrivate() || !address.IsGlobalUnicast()
}
