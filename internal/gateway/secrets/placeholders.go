package secrets

// Placeholders are the values that a workload was given. None opens anything
// outside a run whose broker has taken them up.
type Placeholders struct {
	// ByName is keyed by the secret's name.
	ByName map[string]string `json:"placeholders,omitempty"`
	// Decoys are the token, the key's id and the key.
	Decoys [3]string `json:"decoys,omitzero"`
}

// Placeholders returns them for a run that goes on from this one's memory.
func (b *Broker) Placeholders() (given Placeholders) {
	if b == nil {
		return given
	}
	given.ByName = map[string]string{}
	for _, s := range b.secrets {
		given.ByName[s.name] = s.placeholder
	}
	if d := b.decoys; d != nil {
		given.Decoys = [3]string{d.token, d.keyID, d.key}
	}
	return given
}
