package secrets

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
)

// readAWS reads ID or ID#KEY from Secrets Manager. It finds credentials as the aws command would in env.
func readAWS(ctx context.Context, where string, env Environ) (string, error) {
	id, key, _ := strings.CutLast(where, "#")
	reply, err := askOnce(ctx, "", env, true, message.Question{Secret: id})
	if err != nil || key == "" {
		return string(reply.Value), err
	}
	var fields object
	if json.Unmarshal(reply.Value, &fields) != nil { // the parser's error would quote the value
		return "", fmt.Errorf("%s is not a JSON object; leave out #%s", id, key)
	}
	return fields.field(key)
}
