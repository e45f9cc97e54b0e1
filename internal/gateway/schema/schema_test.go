package schema

import (
	"os"
	"testing"
	"testing/synctest"
)

func TestChecksWaitOnlyForThoseOfTheSameSandbox(t *testing.T) {
	file := t.TempDir() + "/schema.json"
	if err := os.WriteFile(file, []byte(`{"type": "object"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		busy, _ := Load(file)
		other, err := Load(file)
		if err != nil {
			t.Fatal(err)
		}
		for range maxChecks {
			busy.checking <- struct{}{}
		}
		checked := make(chan *Schema, 2)
		for _, s := range []*Schema{busy, other} {
			go func() {
				if s.Check([]byte("{}")) == nil {
					checked <- s
				}
			}()
		}
		if synctest.Wait(); len(checked) != 1 || <-checked != other {
			t.Error("not just the other sandbox's check has finished")
		}
		<-busy.checking
		<-checked
	})
}
