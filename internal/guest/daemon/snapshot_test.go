package daemon_test

import (
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestARestoreKeepsWatchersAndTakesANewCommandTime(t *testing.T) {
	config := configOf(t, withUsers, func(p *policy.Policy) { p.Workspace.Mode = policy.WorkspaceNone })
	first := startWith(t, config)
	first.prints("echo kept >file", "")
	watcher := first.call(200, "filesystem.Filesystem/CreateWatcher", `{"path":"."}`)
	config.Restore = t.TempDir()
	if err := first.Snapshot(t.Context(), config.Restore); err != nil {
		t.Fatal(err)
	}

	resumed := startWith(t, config)
	resumed.prints("sudo cp file later; cat later", "kept")
	eventually(t, func() bool {
		return strings.Contains(resumed.call(200, "filesystem.Filesystem/GetWatcherEvents", watcher), `"later"`)
	})

	config.Policy.Limits.CommandTime = policy.Duration(2 * time.Second)
	limited := startWith(t, config)
	eventually(t, func() bool { // on a busy machine, the limit can come before the output
		const want = "user\nkept\n"
		r := limited.run("stat -c %U file; cat file; sleep 600")
		if r.status != 124 || !strings.HasPrefix(want, r.output) {
			t.Fatalf("got %+v", r)
		}
		return r.output == want
	})
}
