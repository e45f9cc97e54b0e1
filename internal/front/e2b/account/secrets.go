package account

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Secret is all that a client may learn of one.
type Secret struct {
	ID       string            `json:"secretID"`
	Name     string            `json:"name"`
	Version  int64             `json:"currentVersion"`
	Metadata map[string]string `json:"metadata"`
	Created  time.Time         `json:"createdAt"`
	Updated  time.Time         `json:"updatedAt"`
}

type storedSecret struct {
	Secret
	Value string `json:"value"`
}

type secretList struct {
	// Revision counts the changes.
	Revision int64          `json:"revision"`
	All      []storedSecret `json:"all"`
}

const (
	secretsFile       = "secrets"
	secretIDPrefix    = "sec_"
	maxSecrets        = 500
	maxSecretValue    = 8 << 10
	maxSecretMetadata = 4 << 10
)

func (l *secretList) find(name string) (int, error) {
	name = strings.ToLower(name)
	if i := slices.IndexFunc(l.All, func(s storedSecret) bool { return s.ID == name || s.Name == name }); i >= 0 {
		return i, nil
	}
	return 0, refusal.New(http.StatusNotFound, "secret %.140q was not found", name)
}

func (a Account) changeSecrets(edit func(*secretList) error) error {
	return change(a, secretsFile, func(l *secretList) error {
		l.Revision++
		return edit(l)
	})
}

// Secrets describes them all.
func (a Account) Secrets() (list []Secret, err error) {
	l, err := read[secretList](a, secretsFile)
	for _, s := range l.All {
		list = append(list, s.Secret)
	}
	return list, err
}

// Secret describes one, by its id or its name.
func (a Account) Secret(name string) (Secret, error) {
	l, err := read[secretList](a, secretsFile)
	if err != nil {
		return Secret{}, err
	}
	i, err := l.find(name)
	if err != nil {
		return Secret{}, err
	}
	return l.All[i].Secret, nil
}

// set gives a secret its next version. Nil metadata stays as it is.
func (s *storedSecret) set(value string, metadata map[string]string) error {
	size := 0
	for name, text := range metadata {
		size += len(name) + len(text) + len(`"":"",`)
	}
	value = strings.TrimSpace(value) // as when it was read from a file; a header cannot carry that
	switch {
	case len(value) < mask.MinValue || len(value) > maxSecretValue:
		return refusal.New(http.StatusBadRequest, "a secret's value has from %d to %d bytes", mask.MinValue, maxSecretValue)
	case !httpguts.ValidHeaderFieldValue(value):
		return refusal.New(http.StatusBadRequest, "a secret goes into headers, so its value cannot have a line break or a control character")
	case size > maxSecretMetadata:
		return refusal.New(http.StatusBadRequest, "a secret's metadata may have %d KiB", maxSecretMetadata>>10)
	case metadata != nil:
		s.Metadata = metadata
	}
	s.Value, s.Version, s.Updated = value, s.Version+1, time.Now().UTC()
	s.Created = cmp.Or(s.Created, s.Updated)
	return nil
}

// AddSecret stores a new one, under its name in lower case.
func (a Account) AddSecret(name, value string, metadata map[string]string) (Secret, error) {
	s := storedSecret{Secret: Secret{ID: secretIDPrefix + newID(), Name: strings.ToLower(name), Metadata: map[string]string{}}}
	if !templates.ValidName(s.Name) || strings.HasPrefix(s.Name, secretIDPrefix) {
		return Secret{}, refusal.New(http.StatusBadRequest,
			"%.140q cannot name a secret: use up to 128 letters, digits, dots, dashes and underscores, and do not start with %s",
			name, secretIDPrefix)
	}
	if err := s.set(value, metadata); err != nil {
		return Secret{}, err
	}
	return s.Secret, a.changeSecrets(func(l *secretList) error {
		if _, err := l.find(s.Name); err == nil {
			return refusal.New(http.StatusConflict, "there is a secret named %s already; update it", s.Name)
		}
		if len(l.All) >= maxSecrets {
			return refusal.New(http.StatusTooManyRequests, "a key may store %d secrets; delete one", maxSecrets)
		}
		l.All = append(l.All, s)
		return nil
	})
}

// UpdateSecret keeps nothing of the value before.
func (a Account) UpdateSecret(name, value string, metadata map[string]string) (updated Secret, err error) {
	err = a.changeSecrets(func(l *secretList) error {
		i, err := l.find(name)
		if err == nil {
			err = l.All[i].set(value, metadata)
			updated = l.All[i].Secret
		}
		return err
	})
	return updated, err
}

// RemoveSecret deletes one, by its id or its name.
func (a Account) RemoveSecret(name string) error {
	return a.changeSecrets(func(l *secretList) error {
		i, err := l.find(name)
		if err == nil {
			l.All = slices.Delete(l.All, i, i+1)
		}
		return err
	})
}

// SecretValues are some of a key's, for a gateway. Of two, the later has the higher Revision.
type SecretValues struct {
	Revision int64             `json:"revision"`
	ByName   map[string]string `json:"by_name,omitempty"`
}

// SecretValues leaves out a name that no secret has.
func (a Account) SecretValues(names []string) (SecretValues, error) {
	l, err := read[secretList](a, secretsFile)
	values := SecretValues{l.Revision, map[string]string{}}
	for _, s := range l.All {
		if slices.Contains(names, s.Name) {
			values.ByName[s.Name] = s.Value
		}
	}
	return values, err
}

// SecretValue is an egress.Secrets.
func (a Account) SecretValue(name string) (string, error) {
	values, err := a.SecretValues([]string{name})
	return values.ByName[name], err
}
