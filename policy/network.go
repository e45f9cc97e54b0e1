package policy

// Network is what the sandbox may reach, and what may reach it.
type Network struct {
	Allow []HostRule `json:"allow,omitempty"`
	// Deny lists HOST, HOST:PORT, address and CIDR patterns. It beats Allow.
	Deny     []string `json:"deny,omitempty"`
	Unlisted Unlisted `json:"unlisted"`
	// Methods, when not empty, is the only HTTP methods on any host.
	Methods []string `json:"methods,omitempty"`
	// Rate bounds the requests to all hosts together.
	Rate Rate `json:"rate,omitzero"`
	// Hosts gives names fixed addresses.
	Hosts map[string]string `json:"hosts,omitempty"`
	// CA lists PEM files of extra roots for checking upstream servers.
	CA []string `json:"ca,omitempty"`
	// Publish offers ports inside on the host's loopback.
	Publish []PortMap `json:"publish,omitempty"`
	// Forward offers ports of the host's loopback on localhost inside.
	Forward []uint16 `json:"forward,omitempty"`
}

// LocalhostPorts maps the ports of localhost inside that allow rules take to their hosts.
func (n *Network) LocalhostPorts() map[uint16]string {
	hosts := map[uint16]string{}
	for _, rule := range n.Allow {
		if rule.Localhost {
			hosts[rule.Port] = rule.Host
		}
	}
	return hosts
}

// Unlisted says what happens to a host that no rule names.
type Unlisted string

// The answers to an unlisted host.
const (
	UnlistedBlock Unlisted = "block"
	UnlistedAsk   Unlisted = "ask"
)

// HostRule allows a host. Of the rules that cover a host and port, those with
// the most specific Host decide, and the restrictions of all of those apply.
type HostRule struct {
	// Host is a name, an address, "*.suffix" or "*".
	Host string `json:"host"`
	// Port is the one port allowed. Zero allows 80 and 443.
	Port uint16 `json:"port,omitempty"`
	// AnyPort allows every port instead.
	AnyPort bool `json:"any_port,omitempty"`
	// Private lets the name resolve to a private or loopback address.
	Private bool `json:"private,omitempty"`
	// Localhost makes Port of localhost inside lead to the host too, under the
	// same rules.
	Localhost bool `json:"localhost,omitempty"`
	// Inspect overrides whether the gateway reads the traffic as HTTP. Nil
	// inspects ports 80 and 443, and any port with restrictions or a secret.
	Inspect *bool `json:"inspect,omitempty"`
	Rate    Rate  `json:"rate,omitzero"`
	// Requests, when not nil, is the only requests that pass.
	Requests []RequestRule `json:"requests,omitzero"`
	// Git limits the host to these repositories, and whatever Requests lists.
	Git *GitRule `json:"git,omitempty"`
	// API marks the host as metered for the budget.
	API API `json:"api,omitempty"`
	// Price is the cost of each request, in US dollars.
	Price float64 `json:"price,omitempty"`
	// Note is a remark for readers. Presets put their name here.
	Note string `json:"note,omitempty"`
}

// API is a kind of model API whose replies state their usage.
type API string

// The metered APIs.
const (
	OpenAI    API = "openai"
	Anthropic API = "anthropic"
	Gemini    API = "gemini"
	Bedrock   API = "bedrock"
	Vertex    API = "vertex"
)

// RequestRule allows the requests that its Method, Path, Query and LinkedFrom
// select. Its other fields are conditions, which apply even where a wider rule
// also allows the request.
type RequestRule struct {
	// Method is the methods selected. Empty selects all.
	Method []string `json:"method,omitempty"`
	// Path is a pattern in which * stays within a segment and ** spans any
	// number of them. Empty selects all.
	Path string `json:"path,omitempty"`
	// Query, when not nil, maps the only parameters allowed to patterns for
	// their values. The name "*" stands for all other parameters. A parameter
	// may be left out only if its pattern matches the empty string.
	Query map[string]string `json:"query,omitzero"`
	// LinkedFrom, when set, selects only URLs that a reply from this host has
	// named: in a redirect, a Link header or a Git LFS batch.
	LinkedFrom string `json:"linked_from,omitempty"`

	// GraphQL is a GraphQL document that contains every field which requests to
	// Path may ask for. The documents of several rules add up.
	GraphQL string `json:"graphql,omitempty"`
	// RequireHeaders maps header names to patterns for their values.
	RequireHeaders map[string]string `json:"require_headers,omitempty"`
	ForbidHeaders  []string          `json:"forbid_headers,omitempty"`
	// MaxBody bounds the request's body. Zero sets no bound.
	MaxBody Size `json:"max_body,omitzero"`
	// BodySchema and ResponseSchema are JSON Schema files.
	BodySchema     string `json:"body_schema,omitempty"`
	ResponseSchema string `json:"response_schema,omitempty"`
	Approve        bool   `json:"approve,omitempty"`
	Rate           Rate   `json:"rate,omitzero"`
	// Price is the cost of each request in US dollars, in place of the host's.
	Price float64 `json:"price,omitempty"`
}

// GitRule limits git over HTTP.
type GitRule struct {
	// Repos are patterns such as acme/site or acme/*, without ".git".
	Repos []string `json:"repos"`
	// Push lists patterns of refs, in which * also spans "/", as in a refspec.
	// Empty allows fetching only.
	Push []string `json:"push,omitempty"`
	// Delete lets the refs in Push be deleted.
	Delete bool `json:"delete,omitempty"`
}

// PortMap offers a port inside on a port of the host's loopback.
type PortMap struct {
	// Host is the host's port. Zero asks for any free one.
	Host   uint16
	Inside uint16
}
