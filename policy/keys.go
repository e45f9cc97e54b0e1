package policy

import "sync"

// trait says how a key is read, beyond what its Go type says.
type trait uint

const (
	required trait = 1 << iota
	// restricts marks a key whose absence allows more than its empty value.
	restricts
	// set drops repeated entries of a list.
	set
	// verbatim keeps spaces and the empty string.
	verbatim
	// limit marks a number that takes none, and refuses 0.
	limit
	dollars
	lower
	method
	hostPath
	hostPattern
	command
	secretSource
	filePattern
)

type keyInfo struct {
	doc    string
	traits trait
	// short is the key that a lone value stands for in place of a section.
	short string
}

func (k keyInfo) is(t trait) bool { return k.traits&t != 0 }

// keys describes each key of the file, for the decoder and the JSON schema.
// List indexes are left out, and * stands for a name that the user picks.
var keys = sync.OnceValue(func() map[string]keyInfo {
	const rule, request = "network.allow.", "network.allow.requests."
	return map[string]keyInfo{
		"version":           {doc: "The version of the policy format.", traits: required},
		"level":             {doc: "The defaults for every other key."},
		"isolation":         {doc: "How the workload is isolated. microvm has been tested only in emulation, never on KVM."},
		"emulate":           {doc: "Runs a microvm in software, without KVM. That is slow, and no security boundary."},
		"image":             {doc: "host, a registry reference or an imported name."},
		"use":               {doc: "Presets to apply.", traits: lower | set},
		"env":               {doc: "Variables set inside."},
		"env.*":             {doc: "The value. ${secrets.NAME} stands for a secret's placeholder.", traits: verbatim},
		"user":              {doc: "Who the workload runs as. root is root of the sandbox's own kernel."},
		"home":              {doc: "The name of a home folder kept between runs."},
		"docker":            {doc: "A Docker engine inside the sandbox."},
		"docker.engine":     {doc: "Starts one at its first use. The workload is then root of the sandbox's own kernel."},
		"docker.registries": {doc: "Registries from which the host pulls images for it, each HOST[:PORT][/PATH].", traits: lower | set},
		"cache":             {doc: "Keeps the project's build and package caches between runs. A run can then affect later ones."},

		"workspace": {doc: "The project folder."},
		"workspace.path": {
			doc: "The folder. By default, the git repository around the current folder, else that folder.", traits: hostPath,
		},
		"workspace.mode": {doc: "What becomes of changes."},
		"workspace.hide": {doc: "Patterns of files to hide, besides the credentials that Glassroom knows.", traits: filePattern},
		"workspace.show": {doc: "Exceptions to hide, and to the hiding of credentials.", traits: filePattern},

		"filesystem":        {doc: "What the sandbox has besides the workspace."},
		"filesystem.root":   {doc: "Whether the root file system can be written. Changes to it are thrown away."},
		"filesystem.read":   {doc: "Host paths shared read-only.", traits: hostPath | set},
		"filesystem.write":  {doc: "Host paths written through at once.", traits: hostPath | set},
		"filesystem.noexec": {doc: "Forbids running programs from the scratch folders and the home."},
		"filesystem.files": {
			doc: "Read-only files made for the sandbox, by their absolute path inside. ~/NAME is made in the home, if that lacks it.",
		},
		"filesystem.files.*": {doc: "The text. ${secrets.NAME} stands for a secret's placeholder.", traits: verbatim},

		"network":          {doc: "What the sandbox may reach."},
		"network.allow":    {doc: "Hosts that may be reached.", short: "host"},
		"network.deny":     {doc: "Hosts, addresses and ranges that may not be reached, whatever allows them.", traits: hostPattern},
		"network.unlisted": {doc: "What happens to a host that no rule names."},
		"network.methods":  {doc: "The only HTTP methods allowed on any host.", traits: method | set},
		"network.rate":     {doc: "The most requests to all hosts together, such as 600/min."},
		"network.hosts":    {doc: "Fixed addresses for names. They need an allow rule too."},
		"network.hosts.*":  {doc: "An IP address."},
		"network.ca":       {doc: "PEM files of extra roots for checking upstream servers.", traits: hostPath | set},
		"network.publish":  {doc: "Ports inside to offer on the host's loopback, as PORT or HOSTPORT:PORT.", traits: set},
		"network.forward":  {doc: "Ports of the host's loopback to offer on localhost inside.", traits: set},

		rule + "host":       {doc: `A name, an address, "*.suffix" or "*", with or without :PORT.`, traits: required},
		rule + "port":       {doc: "The one port allowed. By default, 80 and 443."},
		rule + "any_port":   {doc: "Allows every port."},
		rule + "private":    {doc: "Lets the name resolve to a private address."},
		rule + "localhost":  {doc: "Makes the same port of localhost inside lead to this host too, under the same rules."},
		rule + "inspect":    {doc: "Whether the gateway reads the traffic as HTTP."},
		rule + "rate":       {doc: "The most requests to the host, such as 60/min."},
		rule + "api":        {doc: "Meters the host's replies for the budget."},
		rule + "price":      {doc: "US dollars for each request.", traits: dollars},
		rule + "note":       {doc: "A remark for readers."},
		rule + "requests":   {doc: "When present, the only requests that pass.", traits: restricts},
		rule + "git":        {doc: "Limits the host to git over HTTP, and whatever requests lists.", traits: restricts},
		rule + "git.repos":  {doc: "Repositories, such as acme/site or acme/*.", traits: required},
		rule + "git.push":   {doc: "Refs that may be pushed, such as refs/heads/agent/*."},
		rule + "git.delete": {doc: "Lets the refs in push be deleted."},

		request + "method": {doc: "The methods selected. By default, all.", traits: method | set | restricts},
		request + "path":   {doc: "The paths selected: * stays within a segment, ** spans any number. By default, all."},
		request + "query": {
			doc: `When present, the only parameters allowed. The name "*" stands for all others.`, traits: restricts,
		},
		request + "query.*":           {doc: "A pattern for the value.", traits: verbatim},
		request + "linked_from":       {doc: "Selects only URLs that a reply from this host has named.", traits: restricts},
		request + "graphql":           {doc: "A GraphQL document with every field that may be asked for.", traits: restricts},
		request + "require_headers":   {doc: "Headers that must be present."},
		request + "require_headers.*": {doc: "A pattern for the value."},
		request + "forbid_headers":    {doc: "Headers that must be absent."},
		request + "max_body":          {doc: "The largest request body."},
		request + "body_schema":       {doc: "A JSON Schema file for the request's body.", traits: hostPath},
		request + "response_schema":   {doc: "A JSON Schema file for the response's body.", traits: hostPath},
		request + "approve":           {doc: "Holds each request until a person approves it."},
		request + "rate":              {doc: "The most such requests, such as 10/min."},
		request + "price":             {doc: "US dollars for each such request, in place of the host's price.", traits: dollars},

		"secrets":   {doc: "Values that the gateway puts in place of placeholders, by variable name."},
		"secrets.*": {doc: "A secret."},
		"secrets.*.from": {
			doc:    "env:NAME, file:PATH, command:LINE, vault:PATH#FIELD, aws:ID[#KEY], login:AGENT, login:aws[#PROFILE] or login:google.",
			traits: required | secretSource,
		},
		"secrets.*.hosts":      {doc: "Where the value may be sent. They need an allow rule too.", traits: required | hostPattern},
		"secrets.*.services":   {doc: "The AWS services that login:aws signs for, such as s3 or bedrock.", traits: lower | set},
		"secrets.*.ttl":        {doc: "How long the placeholder works."},
		"secrets.*.plain_http": {doc: "Lets the value travel without TLS."},
		"secrets.*.optional":   {doc: "Leaves the secret out if its source is absent."},

		"commands": {doc: "What may be executed."},
		"commands.allow": {
			doc: "When present, the only executables that may run: names, paths or patterns of paths.", traits: command | restricts,
		},
		"commands.deny": {doc: "Executables that may not run.", traits: command},
		"syscalls":      {doc: "Narrows the built-in system call filter."},
		"syscalls.deny": {doc: "System calls to refuse.", traits: lower | set},

		"tools":               {doc: "Limits the tools of `glassroom mcp` and of a server that it wraps."},
		"tools.allow":         {doc: "When present, the only tools that may be called.", traits: restricts, short: "name"},
		"tools.allow.name":    {doc: "The tool's name.", traits: required},
		"tools.allow.approve": {doc: "Holds each call until a person approves it."},
		"tools.allow.rate":    {doc: "The most calls of the tool, such as 10/min."},
		"tools.rate":          {doc: "The most calls of all tools together."},
		"tools.allow.schema":  {doc: "A JSON Schema file for the arguments.", traits: hostPath},

		"limits":           {doc: "Bounds on what a run uses. none lifts one."},
		"limits.cpus":      {doc: "CPU cores.", traits: limit},
		"limits.memory":    {doc: "Memory."},
		"limits.processes": {doc: "Processes and threads.", traits: limit},
		"limits.disk":      {doc: "Bytes in the review layer, write-through folders, a named home and additions to the cache."},
		"limits.scratch": {
			doc: "Bytes in /tmp, /var/tmp and /dev/shm together, up to half of limits.memory, and in the throw-away home.",
		},
		"limits.io":           {doc: "Disk bytes a second."},
		"limits.upload":       {doc: "Bytes sent to the network."},
		"limits.output":       {doc: "Bytes written to stdout and stderr."},
		"limits.time":         {doc: "The run's length."},
		"limits.command_time": {doc: "The length of each command started in a running sandbox, and of each MCP tool call."},

		"budget":                      {doc: "Bounds spending on metered hosts."},
		"budget.usd":                  {doc: "US dollars.", traits: limit | dollars},
		"budget.tokens":               {doc: "Tokens.", traits: limit},
		"budget.per":                  {doc: "The span that the budget covers."},
		"budget.name":                 {doc: "Runs with one name share a day or month budget."},
		"budget.prices":               {doc: "Prices in place of the built-in ones, by model."},
		"budget.prices.*":             {doc: "US dollars for a million tokens."},
		"budget.prices.*.input":       {doc: "Input tokens.", traits: required | dollars},
		"budget.prices.*.output":      {doc: "Output tokens.", traits: required | dollars},
		"budget.prices.*.cache_read":  {doc: "Tokens read from the cache. By default, the input price.", traits: dollars},
		"budget.prices.*.cache_write": {doc: "Tokens written to the cache. By default, the input price.", traits: dollars},

		"approvals":         {doc: "How requests that wait for approval are handled."},
		"approvals.timeout": {doc: "How long a request waits before the answer is no."},

		"guard":              {doc: "Checks on what passes in and out."},
		"guard.scrub_output": {doc: "Masks secrets and well-known credential shapes in output."},
		"guard.screen_input": {doc: "What happens to fetched text that looks like an injection."},
		"guard.decoys":       {doc: "Plants false credentials that raise an alert when used."},

		"audit":             {doc: "What is recorded, and where it goes."},
		"audit.files":       {doc: "Which file events are recorded."},
		"audit.sinks":       {doc: "Places that get a copy of every event.", short: "type"},
		"audit.sinks.type":  {doc: "The protocol.", traits: required},
		"audit.sinks.url":   {doc: "The address. For syslog, by default the host's own."},
		"audit.sinks.token": {doc: "env:NAME, the variable that holds a bearer token for otlp or webhook."},
		"audit.max_size":    {doc: "The size at which the record ends the run."},
		"audit.encrypt_to":  {doc: "age recipients for what is kept.", traits: set},
		"alerts":            {doc: "Where alerts go besides the record."},
		"alerts.baseline":   {doc: "Alerts when a run departs from earlier runs of its policy and command."},
		"alerts.webhook":    {doc: "A URL that gets each alert as JSON."},

		"jail":          {doc: "The host's own confinement for the sandbox's processes."},
		"jail.apparmor": {doc: "The name of a loaded AppArmor profile."},
		"jail.selinux":  {doc: "An SELinux label."},
	}
})
