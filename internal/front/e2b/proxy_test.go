package e2b

import (
	"net/http"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

func TestOnlyAWorkloadsOwnPortMayRedirect(t *testing.T) {
	for port, refused := range map[int]bool{control.DaemonPort: true, control.InterpreterPort: true, 3000: false} {
		for _, status := range []int{http.StatusSwitchingProtocols, http.StatusFound, http.StatusTemporaryRedirect} {
			if err := sanitize(&http.Response{StatusCode: status, Header: http.Header{}}, target{port: port}); (err != nil) != refused {
				t.Errorf("port %d, status %d: got %v", port, status, err)
			}
		}
	}
}
