package monitor

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	baselineVersion = 1
	baselineDir     = "baselines"
	keptRuns        = 30
	maxNames        = 2000 // hosts, and executables
	baselineLife    = 90 * 24 * time.Hour
)

// Baseline is what earlier runs of one policy and command did.
type Baseline struct {
	path    string
	history history
}

// history is a baseline's file. It has hashes of names, so it tells little
// of runs that were encrypted or removed.
type history struct {
	V           int       `json:"v"`
	Hosts       []string  `json:"hosts"`
	Executables []string  `json:"executables"`
	Runs        []pastRun `json:"runs"` // oldest first
}

type pastRun struct {
	NewHost       bool           `json:"new_host,omitempty"`
	NewExecutable bool           `json:"new_executable,omitempty"`
	Measures      [metrics]int64 `json:"measures"`
}

func digest(text string, size int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:size])
}

// LoadBaseline reads the baseline of a resolved policy and a command.
func LoadBaseline(st *store.Store, policy []byte, command []string) (*Baseline, error) {
	b := &Baseline{path: st.Path(baselineDir, digest(string(policy)+"\x00"+strings.Join(command, "\x00"), 16)+".json")}
	data, err := os.ReadFile(b.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the baseline: %w", err)
	}
	if b.history, err = b.parse(data); err != nil {
		return nil, err
	}
	return b, nil
}

// parse starts afresh from a file that is empty or damaged.
func (b *Baseline) parse(data []byte) (history, error) {
	var h history
	err := json.Unmarshal(data, &h)
	if h.V > baselineVersion {
		return h, fmt.Errorf("the baseline %s is in format %d, and this glassroom reads format %d; upgrade glassroom, or remove the file",
			b.path, h.V, baselineVersion)
	}
	if err != nil || h.V != baselineVersion {
		h = history{V: baselineVersion}
	}
	return h, nil
}

// add reads the file again, since other runs may have ended meanwhile.
func (b *Baseline) add(hosts, executables []string, measures [metrics]int64) error {
	f, err := store.OpenLocked(b.path, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	h, err := b.parse(data)
	if err != nil {
		return err
	}
	run := pastRun{NewHost: learn(&h.Hosts, hosts), NewExecutable: learn(&h.Executables, executables), Measures: measures}
	if len(h.Runs) == 0 {
		run = pastRun{Measures: measures} // to the first run everything is new
	}
	h.Runs = append(h.Runs[max(0, len(h.Runs)+1-keptRuns):], run)
	if data, err = json.Marshal(h); err != nil {
		return err
	}
	return store.WriteFile(b.path, data)
}

// learn moves the names of a run to the end of known, and forgets from the start.
func learn(known *[]string, names []string) (anyNew bool) {
	before, used := len(*known), setOf(names)
	*known = append(slices.DeleteFunc(*known, func(name string) bool { return used[name] }), names...)
	anyNew = len(*known) > before
	*known = (*known)[max(0, len(*known)-maxNames):]
	return anyNew
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// PruneBaselines removes the baselines that no run has used for three months.
func PruneBaselines(st *store.Store) error {
	entries, err := os.ReadDir(st.Path(baselineDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > baselineLife {
			err = errors.Join(err, os.Remove(filepath.Join(st.Path(baselineDir), entry.Name())))
		}
	}
	return err
}
