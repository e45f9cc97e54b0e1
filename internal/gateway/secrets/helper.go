package secrets

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

// cloudHelper is a running helper.Cloud. It takes one question at a time.
type cloudHelper struct {
	cmd                *exec.Cmd
	questions, answers *os.File
	lines              *bufio.Scanner
}

// startHelper starts one that lasts until ctx ends or it is closed. With the terminal, a profile's credential_process
// can ask the user for a code. Without, it cannot take the workload's input, and Ctrl-C does not reach it.
func startHelper(ctx context.Context, dir string, env Environ, withTerminal bool) (*cloudHelper, error) {
	program, err := helper.Cloud.Open("")
	if err != nil {
		return nil, err
	}
	defer program.Close()
	answers, answersEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answersEnd.Close()
	questionsEnd, questions, err := os.Pipe()
	if err != nil {
		answers.Close()
		return nil, err
	}
	defer questionsEnd.Close()
	cmd := exec.CommandContext(ctx, rawfs.ProcPath(message.QuestionFD+1))
	cmd.Args[0], cmd.Dir, cmd.Env = string(helper.Cloud), dir, append([]string{}, env...)
	cmd.ExtraFiles = []*os.File{answersEnd, questionsEnd, program.File}
	if withTerminal {
		cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	} else {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	}
	if err := cmd.Start(); err != nil {
		answers.Close()
		questions.Close()
		return nil, fmt.Errorf("start %s: %w", helper.Cloud, err)
	}
	h := &cloudHelper{cmd: cmd, questions: questions, answers: answers, lines: bufio.NewScanner(answers)}
	h.lines.Buffer(nil, maxAnswer)
	return h, nil
}

// maxAnswer has room for the largest head of a request, with every byte escaped.
const maxAnswer = 2 << 20

var errHelperStopped = errors.New(string(helper.Cloud) + " was stopped")

func (h *cloudHelper) ask(q message.Question) (answer message.Answer, err error) {
	if json.NewEncoder(h.questions).Encode(q) != nil || !h.lines.Scan() || json.Unmarshal(h.lines.Bytes(), &answer) != nil {
		return answer, errHelperStopped
	}
	switch {
	case answer.Absent:
		err = absentError(answer.Error)
	case answer.Error != "":
		err = errors.New(answer.Error)
	}
	return answer, err
}

func (h *cloudHelper) close() error {
	h.questions.Close()
	h.answers.Close()
	return h.cmd.Wait()
}

// askOnce puts a question to a helper of its own, which has the caller's environment.
func askOnce(ctx context.Context, dir string, env Environ, withTerminal bool, q message.Question) (message.Answer, error) {
	h, err := startHelper(ctx, dir, env, withTerminal)
	if err != nil {
		return message.Answer{}, err
	}
	answer, err := h.ask(q)
	exit := h.close()
	if cause := cmp.Or(context.Cause(ctx), exit); errors.Is(err, errHelperStopped) && cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return answer, err
}

// signer is the helper that signs a run's requests. It starts with the first, and has no environment.
type signer struct {
	mu     sync.Mutex
	helper *cloudHelper
}

// sign returns the header with its signature. life is the broker's.
func (s *signer) sign(life context.Context, request *message.Sign) (header map[string][]string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range 2 { // something may have ended it since the last request
		if s.helper == nil {
			if s.helper, err = startHelper(life, "/", nil, false); err != nil {
				return nil, err
			}
		}
		var answer message.Answer
		if answer, err = s.helper.ask(message.Question{Sign: request}); !errors.Is(err, errHelperStopped) {
			return answer.Header, err
		}
		_ = s.helper.close() // err says as much
		s.helper = nil
	}
	return nil, err
}

func (s *signer) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.helper != nil {
		_ = s.helper.close() // the end of the broker's life has killed it
		s.helper = nil
	}
}
