package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// recordSink is a webhook that can be down.
type recordSink struct {
	*httptest.Server
	down atomic.Bool
	got  sandboxtest.Output
}

func newRecordSink(t *testing.T) *recordSink {
	s := &recordSink{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err != nil || s.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			_, _ = s.got.Write(body)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func TestRecordTellsWhatHappenedAndVerifies(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("in", "text")
		h.Write(h.Home+"/.ssh/id_ed25519", "key")
		h.Sh(`cat in > "$(printf 'a\033[2Jb')"; mv a*b c; rm c; cat ~/.ssh/id_ed25519; exit 3`, "--name=job").Exits(3)
		h.Recorded(audit.ProcessExec, audit.Allowed, "/mv")
		h.Recorded(audit.FileRead, audit.Allowed, h.Path("in"))
		h.Recorded(audit.FileWrite, audit.Allowed, h.Path("a\x1b[2Jb"))
		h.Recorded(audit.FileDelete, audit.Allowed, h.Path("c"))
		h.Glassroom("log", "job").OK().Says(`a\x1b[2Jb → `+h.Path("c"), "exited 3").Omits("\x1b")
		h.Glassroom("log", "--blocked").OK().Says(".ssh/id_ed25519").Omits("allowed")
		h.Glassroom("log", "--verify").OK().Says("ok: all")

		path := filepath.Join(h.State, "runs", h.Inspect().ID, "audit.jsonl")
		h.Write(path, strings.Replace(h.Read(path), `"blocked"`, `"allowed"`, 1))
		h.Glassroom("log", "--verify").Exits(1).Says("TAMPERED", "edited")
	})
}

func TestRecordOfAKilledSupervisor(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		job := h.StartSh("echo work > kept; sleep 600", "--name=job")
		if !sandboxtest.Eventually(func() bool { return strings.Contains(h.Glassroom("log", "job").Stdout, "/sleep 600") }) {
			t.Fatal("the record of a live run shows nothing")
		}
		h.Glassroom("rm", "--force", "job").Exits(1).Says("still running")
		path := filepath.Join(h.State, "runs", h.Inspect().ID, "audit.jsonl")
		h.Must(job.Cmd.Process.Kill())
		job.Wait()
		// Before the host has closed it, the file alone tells a crash from a cut.
		left := h.Read(path)
		h.Glassroom("log", "--verify", h.Write(h.Dir+"/whole.jsonl", left)).OK().Says("unfinished")
		cut := left[:strings.LastIndex(left[:len(left)-1], "\n")+1]
		h.Glassroom("log", "--verify", h.Write(h.Dir+"/cut.jsonl", cut)).Exits(1).Says("tail was cut")

		h.Glassroom("log", "--verify").OK().Says("ok, crashed")
		h.Glassroom("prune").OK().Says("removed no runs", "unapplied")
		h.Glassroom("ls").OK().Says("crashed", "unapplied")
	})
}

func TestRecordUnderAFlood(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		const opens = 3000
		h.Write(h.Home+"/.aws/credentials", "key")
		h.Write("in", "text")
		h.Sh(fmt.Sprintf(`i=0; while [ $i -lt %d ]; do : < in; i=$((i+1)); [ $i = 1500 ] && cat ~/.aws/credentials; done; true`, opens)).OK()
		var total, lines int64
		for _, e := range h.Events() {
			if e.Kind == audit.FileRead && e.Target == h.Path("in") {
				total, lines = total+e.Times(), lines+1
			}
		}
		if total != opens || lines > 10 {
			t.Errorf("%d opens on %d lines", total, lines)
		}
		h.Recorded(audit.FileRead, audit.Blocked, ".aws/credentials")

		flood := `i=0; while [ $i -lt 200000 ]; do true < missing$i; i=$((i+1)); done 2>/dev/null; echo survived`
		h.Sh(flood, h.Policy("audit: {max_size: 200KiB}")).Exits(125).Says("audit.max_size").Omits("survived")
		h.Glassroom("log", "--verify").OK()
		h.Glassroom("log", "--kind=limit").OK().Says("the record is full")
	})
}

func TestRecordOfChangesOnly(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Write("in", "text")
		h.Sh("cat in > out", h.Policy("audit: {files: changes}")).OK()
		h.Glassroom("log", "--kind=file").OK().Says(h.Path("out")).Omits("allowed file.read")
	})
}

func TestRecordReachesASinkAfterAnOutage(t *testing.T) {
	h, sink := sandboxtest.New(t, "container", false), newRecordSink(t)
	policy := h.Policy(fmt.Sprintf("audit: {sinks: [{type: webhook, url: %q, token: 'env:SINK_TOKEN'}]}", sink.URL))
	h.Sh("echo ran", policy).Exits(125).Says("$SINK_TOKEN is not set").Omits("ran\n")
	h.Env = append(h.Env, "SINK_TOKEN=t0ken")
	sink.down.Store(true)
	h.Sh("true", policy).OK().Says("wait in the spool", "503")
	h.Glassroom("log", "--send").Exits(1).Says("503")
	sink.down.Store(false)
	h.Glassroom("log", "--send").OK()
	h.Glassroom("log", "--verify", h.Write(h.Dir+"/copy.jsonl", sink.got.String())).OK().Says("ok: all")
	h.Sh("true", policy).OK().Omits("spool")
	if ends := strings.Count(sink.got.String(), `"run.end"`); ends != 2 {
		t.Errorf("the sink saw %d runs end", ends)
	}
	h.Glassroom("prune", "--json").OK().Says(`"spooled": 0`)
}

func TestRecordBaselineFlagsOnlyWhatIsNew(t *testing.T) {
	h, hook := sandboxtest.New(t, "container", false), newRecordSink(t)
	policy := h.Policy(fmt.Sprintf("alerts: {webhook: %q}", hook.URL))
	h.Write("job.sh", "ls; cat job.sh")
	for range 20 {
		h.Sh(". ./job.sh", policy).OK().Omits("alert")
	}
	h.Write("job.sh", "ls; getent hosts no.test; getent hosts no.test; true")
	h.Sh(". ./job.sh", policy).OK().Says("alerts", "getent")
	h.Sh(". ./job.sh", policy).OK().Omits("alerts")
	var sorts []string
	for in := json.NewDecoder(strings.NewReader(hook.got.String())); in.More(); {
		var e audit.Event
		h.Must(in.Decode(&e))
		sorts = append(sorts, e.Op+" "+filepath.Base(e.Target))
	}
	if slices.Sort(sorts); !slices.Equal(sorts, []string{"new-executable getent", "new-host no.test"}) {
		t.Errorf("the webhook got %q", sorts)
	}
}

func TestRecordBaselineFlagsOutliers(t *testing.T) {
	// Memory is sampled each second, so the runs must last until the record has a sample of it.
	sandboxtest.New(t, "container", false).RetryWithMoreTime(2200*time.Millisecond, func(span time.Duration) bool {
		h := sandboxtest.New(t, "container", false)
		run := func(mebibytes int64, tries string) (result sandboxtest.Result, sampled bool) {
			h.Write("size", fmt.Sprint(mebibytes, "M"))
			h.Write("tries", tries)
			result = h.Sh(`head -c $(cat size) /dev/zero > /tmp/held; for i in $(seq $(cat tries)); do true > /etc/no; done 2>/dev/null
				sleep ` + fmt.Sprint(span.Seconds())).OK()
			return result, h.Peak().Memory >= mebibytes<<20
		}
		for range 6 {
			usual, sampled := run(1, "1")
			if !sampled {
				return false
			}
			usual.Omits("alert")
		}
		unusual, sampled := run(256, "50")
		if sampled {
			unusual.Says("alerts")
			h.Glassroom("log", "--kind=alert").OK().Says("outlier", "memory", "denials").Omits("upload")
		}
		return sampled
	})
}

func TestRecordAndChangesAreEncrypted(t *testing.T) {
	const private = "only-for-the-key-holder"
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		identity, err := age.GenerateX25519Identity()
		h.Must(err)
		key := "--identity=" + h.Write(h.Dir+"/key.txt", identity.String()+"\n")
		policy := h.Policy(fmt.Sprintf("audit: {encrypt_to: [%s]}", identity.Recipient()))
		nothingClear := func() {
			h.Must(filepath.WalkDir(h.State, func(path string, _ fs.DirEntry, err error) error {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(private)) {
					t.Errorf("%s is in the clear", path)
				}
				return err
			}))
		}
		h.Sh("echo ran", h.Policy("audit: {encrypt_to: [age1typo]}")).Exits(125).Says("encrypt_to[0]").Omits("ran\n")

		h.Write("old", "text")
		h.Sh("rm old; echo "+private+" | tee new ~/notes >/dev/null", policy).OK()
		nothingClear()
		h.Glassroom("log").Exits(1).Says("--identity")
		h.Glassroom("diff").Exits(1).Says("--identity")
		h.Glassroom("prune").OK().Says("removed no runs")
		h.Glassroom("log", key).OK().Says(private)
		h.Glassroom("log", "--verify", key).OK().Says("ok: all")
		h.Glassroom("diff", key).OK().Says("+" + private)
		nothingClear()
		h.Glassroom("apply", key).OK()
		if nothingClear(); h.Read("new") != private+"\n" || h.Exists("old") {
			t.Error("the changes were not applied")
		}
		if h.Glassroom("undo", key).OK(); h.Read("old") != "text" || h.Exists("new") {
			t.Error("the changes were not undone")
		}

		job := h.StartSh("echo "+private+" > late; echo ready; sleep 600", policy).Await("ready")
		h.Must(job.Cmd.Process.Kill())
		job.Wait()
		h.Glassroom("log", "--verify", key).OK().Says("crashed")
		nothingClear()
		h.Glassroom("diff", key).OK().Says("+" + private)
	})
}
