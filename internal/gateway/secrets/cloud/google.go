package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
)

const googleHint = "run `gcloud auth application-default login` on the host, or export GOOGLE_APPLICATION_CREDENTIALS"

// googleLogin gets an access token from the application default credentials.
func googleLogin(ctx context.Context) message.Answer {
	// A service account's exchange takes its client from the context, but not its deadline.
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Timeout: patience})
	found, err := google.FindDefaultCredentials(ctx, "https://www.googleapis.com/auth/cloud-platform")
	switch {
	case err == nil:
	case isMissing(os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")):
		return message.Answer{Error: os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") + " does not exist; " + googleHint, Absent: true}
	case strings.Contains(err.Error(), "could not find default credentials"):
		return message.Answer{Error: "this host has no Google credentials; " + googleHint, Absent: true}
	default:
		return message.Answer{Error: fmt.Sprintf("read Google's credentials: %v; %s", err, googleHint)}
	}
	token, err := found.TokenSource.Token()
	if err != nil {
		return message.Answer{Error: fmt.Sprintf("get a Google access token: %.500v; %s", err, googleHint)}
	}
	var file struct {
		QuotaProject string `json:"quota_project_id"`
	}
	_ = json.Unmarshal(found.JSON, &file) // a machine's own account has no file
	login := message.Login{Keys: message.Keys{Token: token.AccessToken}, Expires: token.Expiry, QuotaProject: file.QuotaProject}
	return message.Answer{Login: login}
}

func isMissing(file string) bool {
	_, err := os.Stat(file)
	return file != "" && errors.Is(err, fs.ErrNotExist)
}
