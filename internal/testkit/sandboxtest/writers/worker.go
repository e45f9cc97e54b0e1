// Package writers tests a folder that the host and a sandbox use at once: in turns against
// a model, and in races. It runs on the host, and gives ops to a worker on each side.
package writers

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// Program returns the worker's executable.
func Program(t testing.TB) string {
	return sandboxtest.Build(t, "internal/testkit/sandboxtest/writers/worker")
}

// Worker is a process that makes file calls on request.
type Worker struct {
	// Job is nil for a worker that Connect returned.
	Job *sandboxtest.Job

	t       testing.TB
	name    string
	input   io.WriteCloser
	answers *json.Decoder
}

// Connect returns the worker at the other end of a stream. Its name is for messages.
func Connect(t testing.TB, name string, input io.WriteCloser, output io.Reader) *Worker {
	return &Worker{t: t, name: name, input: input, answers: json.NewDecoder(output)}
}

// StartWorker starts a command that runs Program.
func StartWorker(h *sandboxtest.Host, name string, cmd *exec.Cmd) *Worker {
	h.T.Helper()
	input, err := cmd.StdinPipe()
	h.Must(err)
	output, theirs, err := os.Pipe()
	h.Must(err)
	defer theirs.Close()
	h.T.Cleanup(func() { output.Close() })
	cmd.Stdout = theirs
	w := Connect(h.T, name, input, output)
	w.Job = h.Start(cmd)
	return w
}

// Send gives ops, and does not wait for them to be carried out.
func (w *Worker) Send(ops ...fileop.Op) {
	w.t.Helper()
	w.check(json.NewEncoder(w.input).Encode(ops))
}

// Recv waits for the results of one Send.
func (w *Worker) Recv() []fileop.Result {
	w.t.Helper()
	var results []fileop.Result
	w.check(w.answers.Decode(&results))
	return results
}

func (w *Worker) check(err error) {
	w.t.Helper()
	if err != nil && w.Job != nil {
		w.t.Fatalf("%s: %v: %s", w.name, err, w.Job.Wait())
	}
	if err != nil {
		w.t.Fatalf("%s: %v", w.name, err)
	}
}

// Do has one op carried out.
func (w *Worker) Do(op fileop.Op) fileop.Result {
	w.t.Helper()
	w.Send(op)
	return w.Recv()[0]
}

// Must has ops carried out, requires that each succeeds, and returns the last answer.
func (w *Worker) Must(ops ...fileop.Op) string {
	w.t.Helper()
	w.Send(ops...)
	return w.recvOK(ops)
}

func (w *Worker) recvOK(ops []fileop.Op) string {
	w.t.Helper()
	results := w.Recv()
	for i, result := range results {
		if result.Errno != 0 {
			w.t.Fatalf("%s: %s: %s", w.name, ops[i], result)
		}
	}
	return results[len(results)-1].Text
}

// Expect requires an answer to an op.
func (w *Worker) Expect(op fileop.Op, want string) {
	w.t.Helper()
	if got := w.Must(op); got != want {
		w.t.Fatalf("%s: %s gave %q, and wanted %q", w.name, op, got, want)
	}
}

// Stop ends the worker's input, and requires that it exits well.
func (w *Worker) Stop() {
	w.t.Helper()
	w.check(w.input.Close())
	w.Job.Wait().OK()
}

// Save is how most editors save: they write a new file, and rename it over the old.
func Save(path, data string, repeat int) []fileop.Op {
	return []fileop.Op{
		{Kind: fileop.Write, Path: path + ".new", Data: data, Repeat: repeat},
		{Kind: fileop.Rename, Path: path + ".new", To: path},
	}
}
