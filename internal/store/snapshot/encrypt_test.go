//go:build integration

package snapshot_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

// hasText reports whether a file of a snapshot contains text.
func hasText(t *testing.T, dir, text string) bool {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		if bytes.Contains(data, []byte(text)) {
			return true
		}
	}
	return false
}

func TestEncryptedSnapshotsShowNothingAndNoticeChanges(t *testing.T) {
	h := newHost(t, "")
	first := h.startKeeper()
	first.py("secret = 'in the ' + 'memory'; open('/root/file', 'w').write('in a ' + 'file' + '.' * 300000)", "")
	plain := first.save()
	h.config.Policy.Audit.EncryptTo = []string{"age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"}
	dir := h.start(plain).save()
	for _, text := range []string{"in the memory", "in a file", "root/file", "lineage", "python3"} {
		if !hasText(t, plain, text) || hasText(t, dir, text) {
			t.Errorf("%q should be in the plain snapshot alone", text)
		}
	}
	h.start(h.start(dir).save()).py("print(secret, open('/root/file').read(9))", "in the memory in a file")
	h.config.FilesOnly = true
	h.start(dir).sh("head -c 9 /root/file", "in a file")

	for _, name := range []string{"state", snapshot.FilesName} {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		must(t, errors.Join(err, os.Chmod(path, 0o600)))
		h.config.FilesOnly = name == snapshot.FilesName
		for _, at := range []int{len(data) / 2, len(data) - 1} {
			data[at] ^= 1
			must(t, os.WriteFile(path, data, 0o600))
			data[at] ^= 1
			_, err = h.try(dir)
			if refused(t, err, name+" is damaged, or has been changed"); errors.Is(err, snapshot.ErrMemory) == h.config.FilesOnly {
				t.Errorf("only damaged memory should give ErrMemory: %v", err)
			}
		}
	}
}
