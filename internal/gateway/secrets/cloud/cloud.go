// Package cloud is the helper that has the libraries of AWS and Google, whose start-up the supervisor
// should not pay for. It runs on the host. They take credentials, profiles and proxies from their
// process's environment and from no other, so only a process of its own can give them the caller's.
package cloud

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
)

const (
	patience = 30 * time.Second
	// loginPatience leaves a person time to answer a profile's program.
	loginPatience = 2 * time.Minute
)

// Main answers questions until their pipe is closed, so it does not outlive the supervisor.
func Main() {
	// A profile may name a program to run.
	unix.CloseOnExec(message.AnswerFD)
	unix.CloseOnExec(message.QuestionFD)
	questions := json.NewDecoder(os.NewFile(message.QuestionFD, "questions"))
	answers := json.NewEncoder(os.NewFile(message.AnswerFD, "answers"))
	for {
		var q message.Question
		if questions.Decode(&q) != nil || answers.Encode(answer(q)) != nil {
			os.Exit(0) // the broker reports what it lacks
		}
	}
}

func answer(q message.Question) message.Answer {
	wait := patience
	if q.AWSProfile != nil {
		wait = loginPatience
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	switch {
	case q.Sign != nil:
		return sign(ctx, q.Sign)
	case q.AWSProfile != nil:
		return awsLogin(ctx, *q.AWSProfile)
	case q.Google:
		return googleLogin(ctx)
	}
	return readSecret(ctx, q.Secret)
}
