//go:build integration

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/volumes/content"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestVolumeContentToTheSDKs(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	folder := content.Folder{Dir: t.TempDir(), Ledger: t.TempDir() + "/ledger", Quota: 32 << 20}
	h.Must(folder.Create())
	routes := http.NewServeMux()
	routes.HandleFunc("POST /volumes", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"volumeID":"one","name":"one","token":"made-up"}`)
	})
	routes.HandleFunc("/volumecontent/one/{resource}", func(w http.ResponseWriter, r *http.Request) {
		err := folder.Serve(w, r, r.PathValue("resource"))
		if refused, ok := errors.AsType[*refusal.Error](err); ok {
			w.WriteHeader(refused.Code)
			err = json.NewEncoder(w).Encode(refused)
		}
		if err != nil {
			t.Error(err)
		}
	})
	standIn := httptest.NewServer(routes)
	defer standIn.Close()
	(&server{Host: h, URL: standIn.URL, Key: "e2b_0123456789abcdef0123456789abcdef01234567"}).eachSDK(func(s *server, sdk string) {
		s.NodeFile(sdk, "volume_content.mjs").OK()
	})
}
