// Package stock has the Dockerfiles of the templates that ship with Glassroom. It runs on the host.
package stock

import (
	_ "embed"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var (
	//go:embed desktop.Dockerfile
	desktop string
	//go:embed interpreter.Dockerfile
	interpreter string
)

// Names are the templates that can be built.
var Names = []string{templates.Interpreter, templates.Desktop}

// debian is where the base image's apt gets its packages, under /debian and /debian-security.
const debian = "http://deb.debian.org"

// Options change where a build's parts come from. The zero value changes nothing.
type Options struct {
	// Base is an image of Debian.
	Base string
	// Mirror is the URL of a server that has Debian's two folders.
	Mirror string
}

// Recipe is how to build one template's image. It needs no context.
type Recipe struct {
	Image      string
	Dockerfile string
	// Allow is all the network that the build needs.
	Allow policy.HostRule
}

var (
	from = regexp.MustCompile(`(?m)^FROM .*$`)
	// plainWord has nothing that a Dockerfile, a shell or sed would act on.
	plainWord = regexp.MustCompile(`^[\w.:/@~+\[\]-]+$`)
)

// Find returns the recipe of a template.
func Find(name string, opts Options) (Recipe, error) {
	recipe := Recipe{Image: "glassroom-" + name}
	switch name {
	case templates.Desktop:
		recipe.Dockerfile = desktop
	case templates.Interpreter:
		recipe.Dockerfile = interpreter
	default:
		return recipe, fmt.Errorf("only %s can be built; for another, use `glassroom image build` and `glassroom template create`",
			strings.Join(Names, " and "))
	}
	start := from.FindString(recipe.Dockerfile)
	if opts.Base != "" {
		if !plainWord.MatchString(opts.Base) {
			return recipe, fmt.Errorf("%.200q is not an image; name one such as debian:trixie", opts.Base)
		}
		start = "FROM " + opts.Base
	}
	mirror := debian
	if opts.Mirror != "" {
		mirror = strings.TrimRight(opts.Mirror, "/")
		start += "\n\nRUN find /etc/apt -type f \\( -name '*.list' -o -name '*.sources' \\) " +
			"-exec sed -i -E 's#https?://(deb|security).debian.org#" + mirror + "#' {} +"
	}
	recipe.Dockerfile = from.ReplaceAllLiteralString(recipe.Dockerfile, start)
	var err error
	recipe.Allow, err = downloadsFrom(mirror)
	return recipe, err
}

func downloadsFrom(mirror string) (policy.HostRule, error) {
	address, err := url.Parse(mirror)
	if err != nil || !plainWord.MatchString(mirror) || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		// The text is not quoted back: it may have a password.
		return policy.HostRule{}, fmt.Errorf("a mirror is a URL with no login or query, such as %s; bind a login with --secret", debian)
	}
	rule, err := policy.ParseHostRule(address.Scheme + "://" + address.Host)
	rule.Private = mirror != debian // a company's own is seldom on the internet
	for _, folder := range []string{"/debian/**", "/debian-security/**"} {
		rule.Requests = append(rule.Requests, policy.RequestRule{Method: []string{"GET", "HEAD"}, Path: address.Path + folder})
	}
	return rule, err
}
