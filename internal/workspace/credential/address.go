package credential

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// npm, Yarn and pnpm name a registry without its scheme.
	registryName = lazily(`^[\s"'\x{feff}]*(?:(https?):)?//([\w.-]+(?::\d+)?)[/:"']`)
	hostName     = lazily(`^\s*"(?:(https?)://)?([\w-]+(?:\.[\w-]+)+(?::\d+)?)[^"]*"\s*:`)
	sectionURL   = lazily(`^\s*\[\w+ "(https?)://(?:[^/@"]*@)?([\w.-]+(?::\d+)?)`)
	registryURL  = lazily(`(?i)\b(?:registry|npmRegistryServer|repository|index|url)["']?\s*[=:]\s*["']?` +
		`(?:sparse\+)?(https?)://(?:[^/@\s]*@)?([\w.-]+(?::\d+)?)`)
	bundlerName = lazily(`^BUNDLE_\w+`)
)

// longestLine is that of a line in which an address is looked for. A JSON Web Token fits.
const longestLine = 8 << 10

// addressFor returns the server that a settings file means a secret for, given the start of its line. A wrong
// one would be sent the secret, so there is none unless the line, its heading or one of its neighbours alone names it.
func addressFor(lines []string, at int, start string) string {
	if text := strings.TrimSpace(start); len(lines[at]) > longestLine || strings.HasPrefix(text, "#") || strings.HasPrefix(text, ";") {
		return ""
	}
	if host := bundlerHost(bundlerName().FindString(start)); host != "" {
		return "https://" + host
	}
	heading, neighbours := blockOf(lines, at)
	for _, line := range []string{start, heading} {
		for _, names := range []func() *regexp.Regexp{registryName, hostName, sectionURL} {
			if m := names().FindStringSubmatch(line); m != nil {
				return schemeFor(lines, m[1], m[2]) + "://" + m[2]
			}
		}
	}
	var addresses []string
	for _, line := range neighbours {
		// A scope's registry is not the one that a bare token goes to.
		if text := strings.TrimSpace(line); !strings.HasPrefix(text, "@") && !strings.HasPrefix(text, "#") &&
			!strings.HasPrefix(text, ";") {
			for _, m := range registryURL().FindAllStringSubmatch(line, -1) {
				addresses = append(addresses, m[1]+"://"+m[2])
			}
		}
	}
	if addresses = slices.Compact(addresses); len(addresses) != 1 {
		return ""
	}
	return addresses[0]
}

// schemeFor is https, unless the file itself reaches the host without TLS.
func schemeFor(lines []string, stated, host string) string {
	isPlain := func(line string) bool {
		if len(line) > longestLine || !strings.Contains(line, "http://"+host) && !strings.Contains(line, "@"+host) {
			return false
		}
		m := registryURL().FindStringSubmatch(line)
		return m != nil && m[1] == "http" && m[2] == host
	}
	if stated == "http" || stated == "" && slices.ContainsFunc(lines, isPlain) {
		return "http"
	}
	return "https"
}

// blockOf returns the line that a line stands under, and those that stand beside it. A table on one line is a block of its own.
func blockOf(lines []string, at int) (heading string, neighbours []string) {
	const reach = 50
	depth := indentation(lines[at])
	if neighbours = lines[at : at+1 : at+1]; strings.Contains(lines[at], "{") {
		return "", neighbours
	}
	for _, step := range []int{-1, 1} {
		for i := at + step; i >= max(at-reach, 0) && i < min(at+reach, len(lines)); i += step {
			line := lines[i]
			if strings.TrimSpace(line) == "" {
				continue
			}
			if indentation(line) < depth || strings.HasPrefix(line, "[") {
				if step < 0 {
					heading = line
				}
				break
			}
			if indentation(line) == depth && len(line) <= longestLine && !strings.Contains(line, "{") {
				neighbours = append(neighbours, line)
			}
		}
	}
	return heading, neighbours
}
