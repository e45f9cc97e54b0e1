package e2b

import (
	"net/http"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

func TestOnlyAWorkloadsOwnPortMayRedirect(t *testing.T) {
	for port, refused := range map[int]bool{supervisor.DaemonPort: true, supervisor.InterpreterPort: true, 3000: false} {
		for _, status := range []int{http.StatusSwitchingProtocols, http.StatusFound, http.StatusTemporaryRedirect} {
			if err := tame(&http.Response{StatusCode: status, Header: http.Header{}}, addressee{port: port}); (err != nil) != refused {
				t.Errorf("port %d, status %d: got %v", port, status, err)
			}
		}
	}
}
