package policy

// Docker is a Docker engine inside the sandbox.
type Docker struct {
	// Engine starts one at its first use. The workload is then root of the sandbox's own kernel.
	Engine bool `json:"engine,omitempty"`
	// Registries are those from which the host pulls images for it: HOST or HOST:PORT, and perhaps a path below.
	Registries []string `json:"registries,omitempty"`
}
