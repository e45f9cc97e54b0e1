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
	"time"

	"golang.org/x/sys/unix"
)

// awsRole is the argv[0] of the helper that asks AWS. The SDK takes credentials,
// profiles and proxies from its process's environment and from no other, so only a
// process of its own can give it the caller's.
const awsRole = "glassroom-aws"

const (
	awsPatience = 30 * time.Second
	// awsAnswerFD is not standard output, where a program's other init functions may print.
	awsAnswerFD = 3
)

type awsAnswer struct {
	Value  []byte // a secret may be binary
	Error  string
	Absent bool
}

func init() {
	if len(os.Args) != 2 || os.Args[0] != awsRole {
		return
	}
	unix.CloseOnExec(awsAnswerFD) // a profile may name a program to run
	ctx, cancel := context.WithTimeout(context.Background(), awsPatience)
	value, err := askAWS(ctx, os.Args[1])
	cancel()
	answer := awsAnswer{Value: []byte(value)}
	if err != nil {
		answer.Error = err.Error()
		_, answer.Absent = errors.AsType[absentError](err)
	}
	_ = json.NewEncoder(os.NewFile(awsAnswerFD, "answer")).Encode(answer) // the reader reports what it lacks
	os.Exit(0)
}

// readAWS finds credentials as the aws command would in env.
func readAWS(ctx context.Context, where string, env Environ) (string, error) {
	answers, helperEnd, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer answers.Close()
	helper := exec.CommandContext(ctx, "/proc/self/exe", where)
	helper.Args[0], helper.Env, helper.ExtraFiles = awsRole, append([]string{}, env...), []*os.File{helperEnd}
	// A profile's credential_process may ask the user for a code.
	helper.Stdin, helper.Stderr = os.Stdin, os.Stderr
	err = helper.Start()
	helperEnd.Close()
	if err != nil {
		return "", fmt.Errorf("start the helper that asks AWS: %w", err)
	}
	var answer awsAnswer
	readErr := json.NewDecoder(io.LimitReader(answers, maxReply)).Decode(&answer)
	answers.Close()
	switch err := cmp.Or(helper.Wait(), readErr); {
	case err != nil:
		return "", fmt.Errorf("the helper that asks AWS was stopped: %w", cmp.Or(context.Cause(ctx), err))
	case answer.Absent:
		return "", absentError(answer.Error)
	case answer.Error != "":
		return "", errors.New(answer.Error)
	}
	return string(answer.Value), nil
}
