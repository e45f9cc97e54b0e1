package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	warm = 2
	idle = 5 * time.Second
	// keptRecords is low, so that the disk has reached its level when churn first looks.
	keptRecords = 10
)

// server is a `glassroom serve`, and a client that sends it what the SDKs send.
type server struct {
	cmd             *exec.Cmd
	state, url, key string
}

func startServer(glassroom, state string, sandboxes int) (*server, error) {
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(glassroom, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "GLASSROOM_HOME="+state), os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		return cmd
	}
	key, err := command("key", "create", fmt.Sprint("--sandboxes=", sandboxes)).Output()
	if err != nil {
		return nil, fmt.Errorf("key create: %w", err)
	}
	s := &server{state: state, key: strings.TrimSpace(string(key))}
	s.cmd = command("serve", "--listen=127.0.0.1:0", fmt.Sprint("--max-sandboxes=", sandboxes), fmt.Sprint("--warm=", warm), fmt.Sprint("--keep-records=", keptRecords))
	out, err := s.cmd.StdoutPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	var ok bool
	if s.url, ok = strings.CutPrefix(strings.TrimSpace(line), "export E2B_API_URL="); !ok {
		return nil, errors.Join(errors.New("the server did not start"), s.stop())
	}
	return s, nil
}

func (s *server) stop() error {
	return errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait())
}

func (s *server) ask(method, path string, body []byte, header map[string]string) ([]byte, error) {
	req, err := http.NewRequest(method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for name, value := range header {
		req.Header.Set(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return reply, err
}

type sandbox struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
}

func (s *server) create() (b sandbox, err error) {
	reply, err := s.ask("POST", "/v2/sandboxes", []byte(`{"templateID":"base","timeout":3600}`), map[string]string{"X-API-KEY": s.key})
	if err != nil {
		return b, err
	}
	return b, json.Unmarshal(reply, &b)
}

func (s *server) kill(b sandbox) error {
	_, err := s.ask("DELETE", "/sandboxes/"+b.ID, nil, map[string]string{"X-API-KEY": s.key})
	return err
}

// viaShell is what the SDKs send for commands.run("echo ok").
var viaShell = []string{"/bin/bash", "-l", "-c", "echo ok"}

func (s *server) run(b sandbox) error {
	out, err := s.output(b, viaShell)
	if err == nil && out != "ok\n" {
		err = fmt.Errorf("the command printed %q, not ok", out)
	}
	return err
}

// output runs a command to its end.
func (s *server) output(b sandbox, argv []string) (stdout string, err error) {
	args, _ := json.Marshal(argv[1:]) // strings always encode
	message := fmt.Sprintf(`{"process":{"cmd":%q,"args":%s},"stdin":false}`, argv[0], args)
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	events, err := s.ask("POST", "/process.Process/Start", framed, map[string]string{
		"Content-Type": "application/connect+json", "E2b-Sandbox-Id": b.ID, "X-Access-Token": b.Token,
	})
	if err == nil && !bytes.Contains(events, []byte(`"exit status 0"`)) {
		return "", fmt.Errorf("%s did not succeed: %q", argv[0], events)
	}
	for _, match := range stdoutEvent.FindAllSubmatch(events, -1) {
		data, _ := base64.StdEncoding.DecodeString(string(match[1])) // the caller checks the text
		stdout += string(data)
	}
	return stdout, err
}

var stdoutEvent = regexp.MustCompile(`"stdout":"([^"]*)"`)

// use creates a sandbox and runs a first command in it.
func (s *server) use() (sandbox, error) {
	b, err := s.create()
	if err != nil {
		return b, err
	}
	return b, s.run(b)
}

func (s *server) metric(series string) (float64, error) {
	all, err := s.ask("GET", "/metrics", nil, nil)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(all), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(text, 64)
}

// rest waits until the pool is full.
func (s *server) rest() error {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if n, err := s.metric(`glassroom_sandboxes{state="warm"}`); err != nil || n >= warm {
			return err
		}
	}
	return errors.New("the pool did not fill")
}

// settle waits until the server and its sandboxes have been idle for a while.
func (s *server) settle() error {
	defer time.Sleep(idle)
	return s.rest()
}
