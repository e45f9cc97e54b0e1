package fleet_test

import (
	"testing"
)

// On a cluster, the scheduler admits pods by their requests.
func TestAServerThatIsShortOfMemory(t *testing.T) {
	t.Parallel()
	w := &world{T: t, site: localSite(t), server: &server{}}
	w.start()
	defer func() { w.stop() }()
	w = w.withKey(10, 5)
	const pausable = `"autoPause": true, "timeout": 600`
	idle, busy, unwilling := w.create(pausable), w.create(pausable), w.create(`"timeout": 600`)
	w.sh(busy, `(while :; do :; done) >/dev/null 2>&1 &`)
	w.sh(unwilling, "true")
	w.sh(idle, `sleep 600 >/dev/null 2>&1 & echo $! > ~/pid`)
	end := decode[sandbox](w, w.expect(200, "", idle.route("GET"), "")).End

	w.free.Store(plenty / 32)
	w.await(200, `"paused"`, idle.route("GET"))
	w.expect(503, "short of memory", "POST /sandboxes", "")
	w.expect(503, "short of memory", "GET /health", "", idle.daemon()...)
	w.expect(200, `glassroom_sandboxes{state="running"} 2`, "GET /metrics", "")
	w.expect(200, `glassroom_sandboxes{state="warm"} 0`, "GET /metrics", "")

	// Its client need not know.
	w.free.Store(plenty)
	w.sh(idle, `kill -0 $(cat ~/pid)`)
	if now := decode[sandbox](w, w.expect(200, `"running"`, idle.route("GET"), "")).End; !now.Equal(end) {
		t.Errorf("its end has moved from %s to %s", end, now)
	}
	w.create("")
}
