package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/aws/answer"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

// readAWS reads ID or ID#KEY from Secrets Manager. It finds credentials as the aws command would in env.
func readAWS(ctx context.Context, where string, env Environ) (string, error) {
	id, key, _ := strings.CutLast(where, "#")
	program, err := helper.AWS.Open("")
	if err != nil {
		return "", err
	}
	defer program.Close()
	answers, helperEnd, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer answers.Close()
	cmd := exec.CommandContext(ctx, rawfs.ProcPath(answer.FD+1), id)
	cmd.Args[0], cmd.Env, cmd.ExtraFiles = string(helper.AWS), append([]string{}, env...), []*os.File{helperEnd, program.File}
	// A profile's credential_process may ask the user for a code.
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	err = cmd.Start()
	helperEnd.Close()
	if err != nil {
		return "", fmt.Errorf("start the helper that asks AWS: %w", err)
	}
	var reply answer.Answer
	readErr := json.NewDecoder(io.LimitReader(answers, maxReply)).Decode(&reply)
	answers.Close()
	switch err := cmp.Or(cmd.Wait(), readErr); {
	case err != nil:
		return "", fmt.Errorf("the helper that asks AWS was stopped: %w", cmp.Or(context.Cause(ctx), err))
	case reply.Absent:
		return "", absentError(reply.Error)
	case reply.Error != "":
		return "", errors.New(reply.Error)
	case key == "":
		return string(reply.Value), nil
	}
	var fields object
	if json.Unmarshal(reply.Value, &fields) != nil { // the parser's error would quote the value
		return "", fmt.Errorf("%s is not a JSON object; leave out #%s", id, key)
	}
	return fields.field(key)
}
