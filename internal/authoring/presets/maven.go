package presets

import (
	"encoding/xml"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/html/charset"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var mavenMarkers = []string{"pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}

// mavenSettings is the part of settings.xml that says where artifacts come from.
type mavenSettings struct {
	XMLName        xml.Name       `xml:"settings"`
	Servers        []mavenServer  `xml:"servers>server"`
	Mirrors        []mavenSource  `xml:"mirrors>mirror"`
	Profiles       []mavenProfile `xml:"profiles>profile"`
	ActiveProfiles []string       `xml:"activeProfiles>activeProfile"`
	PluginGroups   []string       `xml:"pluginGroups>pluginGroup"`
}

type mavenServer struct {
	ID       string        `xml:"id"`
	Username string        `xml:"username,omitempty"`
	Password string        `xml:"password,omitempty"`
	Headers  []mavenHeader `xml:"configuration>httpHeaders>property"`
}

type mavenHeader struct {
	Name  string `xml:"name"`
	Value string `xml:"value"`
}

// mavenProfile leaves out properties, where people keep passphrases.
type mavenProfile struct {
	ID           string        `xml:"id"`
	ByDefault    bool          `xml:"activation>activeByDefault"`
	Repositories []mavenSource `xml:"repositories>repository"`
	Plugins      []mavenSource `xml:"pluginRepositories>pluginRepository"`
}

// mavenSource is a mirror or a repository.
type mavenSource struct {
	ID        string        `xml:"id"`
	URL       string        `xml:"url"`
	MirrorOf  string        `xml:"mirrorOf,omitempty"`
	Blocked   bool          `xml:"blocked,omitempty"`
	Releases  *mavenUpdates `xml:"releases"`
	Snapshots *mavenUpdates `xml:"snapshots"`
}

type mavenUpdates struct {
	Enabled        string `xml:"enabled,omitempty"`
	UpdatePolicy   string `xml:"updatePolicy,omitempty"`
	ChecksumPolicy string `xml:"checksumPolicy,omitempty"`
}

func maven(b *builder) error {
	// Gradle and the wrappers go to these whatever settings.xml says.
	for _, place := range []string{
		"repo.maven.apache.org/maven2", "repo1.maven.org/maven2", "plugins.gradle.org/m2", "plugins-artifacts.gradle.org",
		"services.gradle.org/distributions", "downloads.gradle.org/distributions",
	} {
		host, _, _ := strings.Cut(place, "/")
		b.sideHost(policy.HostRule{Host: host, Requests: requestsTo("GET HEAD", place[len(host):], "/**")})
	}
	// Gradle's distributions are releases on GitHub.
	b.sideHost(policy.HostRule{Host: githubCom, Requests: requestsTo("GET HEAD", "/gradle/gradle-distributions", "/releases/download/**")})
	b.redirects(githubCom, "release-assets.githubusercontent.com")
	b.redirects(githubCom, "objects.githubusercontent.com")
	if err := b.mavenSettings(b.read(b.Home, ".m2/settings.xml")); err != nil {
		return fmt.Errorf("~/.m2/settings.xml: %w", err)
	}
	return nil
}

func (b *builder) mavenSettings(text string) error {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	var settings mavenSettings
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = charset.NewReaderLabel
	if err := decoder.Decode(&settings); err != nil {
		// The parser's own words may quote a password.
		line, _ := decoder.InputPos()
		return fmt.Errorf("line %d cannot be read as Maven's settings; `mvn help:effective-settings` says why", line)
	}
	servers := settings.Servers
	settings.XMLName, settings.Servers = xml.Name{}, nil
	groups := [][]mavenSource{settings.Mirrors}
	for _, profile := range settings.Profiles {
		groups = append(groups, profile.Repositories, profile.Plugins)
	}
	for _, sources := range groups {
		for i := range sources {
			source := &sources[i]
			server, err := b.mavenSource(source, servers)
			if err != nil {
				return fmt.Errorf("%.80s: %w", source.ID, err)
			}
			if server.ID != "" && !slices.ContainsFunc(settings.Servers, func(old mavenServer) bool { return old.ID == server.ID }) {
				settings.Servers = append(settings.Servers, server)
			}
		}
	}
	inside, err := xml.MarshalIndent(settings, "", "  ")
	if len(slices.Concat(groups...)) > 0 {
		b.file("~/.m2/settings.xml", string(inside)+"\n")
	}
	return err
}

// mavenSource allows downloads from a source, gives it its address inside, and
// returns its login, if it has one, with placeholders.
func (b *builder) mavenSource(source *mavenSource, servers []mavenServer) (server mavenServer, err error) {
	address := b.mavenValue(source.URL)
	if strings.HasPrefix(address, "file:") {
		return server, nil
	}
	if source.Blocked || !strings.HasPrefix(address, "http") {
		source.URL = "file:///dev/null" // it leads nowhere inside, and may contain a password
		return server, nil
	}
	e, err := b.mirror(address)
	if err != nil {
		return server, err
	}
	b.downloads(e, e.url.EscapedPath())
	source.URL = b.address(e)
	i := slices.IndexFunc(servers, func(s mavenServer) bool { return strings.TrimSpace(s.ID) == strings.TrimSpace(source.ID) })
	if i < 0 {
		return server, nil
	}
	server = mavenServer{ID: servers[i].ID}
	password, err := b.mavenPassword(b.mavenValue(servers[i].Password))
	if err != nil {
		return server, err
	}
	if password != "" {
		server.Username, server.Password = b.mavenValue(servers[i].Username), b.token(e, password)
	}
	for _, header := range servers[i].Headers {
		value := b.mavenValue(header.Value)
		if len(value) >= mask.MinValue { // a shorter one is no key, and could not be masked
			value = b.token(e, value)
		}
		server.Headers = append(server.Headers, mavenHeader{header.Name, value})
	}
	return server, nil
}

var mavenVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{env\.(\w+)\}`) })

func (c Caller) mavenValue(text string) string {
	return mavenVariable().ReplaceAllStringFunc(strings.TrimSpace(text), func(ref string) string {
		return c.getenv(mavenVariable().FindStringSubmatch(ref)[1])
	})
}
