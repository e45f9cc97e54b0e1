package workspace

import (
	"fmt"
	"os"
	"testing"
)

// BenchmarkFinish ends a run that has installed 4,000 files, as `npm ci` does.
func BenchmarkFinish(b *testing.B) {
	f := newFixture(b, "")
	w := f.start()
	for i := range 4000 {
		dir := fmt.Sprintf("%s/node_modules/package-%d/lib", w.root(0).Upper, i/20)
		f.must(os.MkdirAll(dir, 0o755))
		name := fmt.Sprintf("/module-%d.js", i)
		if i%20 == 0 {
			name = "/../package.json"
		}
		f.must(os.WriteFile(dir+name, []byte(`{"scripts": {"test": "node test.js"}}`), 0o644))
	}
	for b.Loop() {
		if summary, err := w.Finish(); err != nil || summary.Changed != 4000 {
			b.Fatalf("%+v, %v", summary, err)
		}
	}
}
