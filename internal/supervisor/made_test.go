package supervisor

import (
	"errors"
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

func TestWhatAnEarlierRunMadeIsKnownOnceRemoved(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.MkdirAll(dir+"/upper/keys", 0o755), os.WriteFile(dir+"/upper/keys/own.key", nil, 0o644))
	made := madeIn(wall.Share{Target: "/project", Layer: dir})
	if err := errors.Join(err, os.RemoveAll(dir+"/upper/keys")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"/project/keys/own.key": true, "/project/keys/hosts.key": false, "/project/.env": false} {
		if made(name) != want {
			t.Errorf("%s: wanted %t", name, want)
		}
	}
}
