package content

import (
	"errors"
	"io"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
)

const quota = 8 << 20

type volume struct {
	Folder
	t testing.TB
}

func volumeIn(t testing.TB, dir string) volume {
	v := volume{Folder{Dir: dir + "/volume", Ledger: dir + "/ledger", Quota: quota}, t}
	v.must(v.Create())
	return v
}

func (v volume) must(err error) {
	v.t.Helper()
	if err != nil {
		v.t.Fatal(err)
	}
}

// try makes a request such as "GET file?path=/a".
func (v volume) try(request string, body io.Reader) (int, string) {
	v.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	resource, query, _ := strings.Cut(target, "?")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", body)
	r.URL.RawQuery = query
	err := v.Serve(w, r, resource)
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused.Code, refused.Message
	}
	v.must(err)
	return w.Code, w.Body.String()
}

func (v volume) ask(request, body string, status int, text string) {
	v.t.Helper()
	if got, said := v.try(request, strings.NewReader(body)); got != status || !strings.Contains(said, text) {
		v.t.Errorf("%.100s gives %d %.300q, want %d with %q", request, got, said, status, text)
	}
}

func (v volume) used() (used int64) {
	v.t.Helper()
	v.must(withLedger(v.Ledger, quota, func(l *ledger.Ledger) (err error) {
		used, err = l.Used()
		return err
	}))
	return used
}

func (v volume) recount() int64 {
	v.t.Helper()
	v.must(Recount(v.Ledger, []string{v.Dir, v.Dir + "-missing"}))
	return v.used()
}

func (v volume) checkCount() {
	v.t.Helper()
	if before, after := v.used(), v.recount(); before != after {
		v.t.Errorf("the ledger had %d bytes, and a recount finds %d", before, after)
	}
}

// withTraps makes a volume as a hostile sandbox might leave it, beside a secret.
func withTraps(t testing.TB) (v volume, checkOutside func()) {
	v = volumeIn(t, t.TempDir())
	outside := v.Dir + "/outside"
	in := func(name string) string { return filepath.Join(v.Source(), name) }
	v.must(errors.Join(
		os.Mkdir(outside, 0o700), os.WriteFile(outside+"/secret", []byte("the host's"), 0o600),
		os.Mkdir(in("real"), 0o700), os.WriteFile(in("real/secret"), []byte("the volume's"), 0o600),
		os.Symlink(outside, in("absolute")), os.Symlink("../outside", in("relative")), os.Symlink("real", in("inner")),
		os.Symlink("../outside/secret", in("file")), os.Symlink("loop", in("loop")), unix.Mkfifo(in("fifo"), 0o600),
	))
	v.recount()
	return v, func() {
		entries, _ := os.ReadDir(outside)
		data, _ := os.ReadFile(outside + "/secret")
		if info, err := os.Stat(outside + "/secret"); err != nil || info.Mode() != 0o600 || len(entries) != 1 || string(data) != "the host's" {
			t.Fatalf("the folder outside has changed: %v, %q, %v", entries, data, err)
		}
	}
}

func TestLinksLeadNowhereOutsideAndFIFOsDoNotBlock(t *testing.T) {
	v, checkOutside := withTraps(t)
	for _, c := range []struct {
		request string
		status  int
	}{
		{"GET file?path=@/secret", 200}, {"GET path?path=@/secret", 200}, {"GET dir?path=@", 200}, {"PATCH path?path=@/secret", 200},
		{"PUT file?force=true&path=@/secret", 201}, {"PUT file?force=true&path=@/a/b", 201}, {"POST dir?force=true&path=@/c/d", 201},
		{"POST dir?path=@/e", 201}, {"DELETE path?path=@/secret", 204},
	} {
		for _, link := range []string{"absolute", "relative"} {
			v.ask(strings.Replace(c.request, "@", link, 1), `{"mode":511}`, 400, "leads out of the volume")
		}
		v.ask(strings.Replace(c.request, "@", "inner", 1), `{"mode":511}`, c.status, "")
	}
	v.ask("GET file?path=../outside/secret", "", 404, "not found")
	v.ask("GET file?path=file", "", 400, "leads out")
	v.ask("GET file?path=loop", "", 400, "too many links")
	for _, request := range []string{"GET file", "GET dir", "PATCH path"} {
		v.ask(request+"?path=fifo", "{}", 409, "neither a file nor a folder")
	}
	v.ask("GET path?path=fifo", "", 200, `"type":"unknown"`)
	v.ask("GET path?path=relative", "", 200, `"type":"symlink","target":"../outside"`)
	if _, listed := v.try("GET dir?path=/&depth=9", nil); strings.Contains(listed, "/relative/") || !strings.Contains(listed, `"/real/c/d"`) {
		t.Errorf("a listing should enter folders and no links: %s", listed)
	}
	v.ask("PUT file?force=true&path=file", "new", 201, `"type":"file"`)
	v.ask("DELETE path?path=relative", "", 204, "")
	v.checkCount()
	checkOutside()
}

func FuzzServe(f *testing.F) {
	v, checkOutside := withTraps(f)
	requests := []string{"GET file", "GET dir", "GET path", "PATCH path", "PUT file", "POST dir"}
	for i := range requests {
		f.Add(uint8(i), "inner/../relative/secret", "force=true&mode=4095&depth=3", `{"uid":1}`)
	}
	f.Fuzz(func(t *testing.T, which uint8, path, query, body string) {
		request := requests[int(which)%len(requests)] + "?path=" + url.QueryEscape(path) + "&" + query
		if _, said := (volume{v.Folder, t}).try(request, strings.NewReader(body)); strings.Contains(said, "the host's") {
			t.Fatalf("%s gives %s", request, said)
		}
		checkOutside()
	})
}

func TestModesAndBadInput(t *testing.T) {
	v := volumeIn(t, t.TempDir())
	v.ask("PUT file?path=f&mode=3565", "x", 201, `"mode":493`) // 6755
	v.ask("POST dir?path=d&mode=1024", "", 201, `"mode":448`)  // 2000
	v.ask("PATCH path?path=f", `{"mode":2048,"uid":0}`, 200, `"mode":256,"uid":0,"gid":1000`)
	v.ask("PUT file?path=f&force=true", "y", 201, `"mode":256,"uid":0,"gid":1000`)
	for _, request := range []string{
		"GET path", "GET path?path=%00", "GET path?path=" + strings.Repeat("a", 256), "GET path?path=" + strings.Repeat("a/", 2100),
		"GET dir?path=/&depth=65", "GET dir?path=/&depth=-1", "GET dir?path=f", "PUT file?path=g&uid=4294967296", "PUT file?path=g&force=x",
		"PATCH path?path=f", "DELETE path?path=/d/..",
	} {
		v.ask(request, strings.Repeat(" ", maxMetadata)+"{}", 400, "")
	}
	v.ask("POST file?path=f", "", 405, "")
	v.ask("GET other?path=f", "", 404, "")
	for _, request := range []string{"PUT file?path=d&force=true", "PUT file?path=/", "GET file?path=d", "POST dir?path=f/x&force=true"} {
		v.ask(request, "", 409, "")
	}
	if _, err := timeOf(unix.StatxTimestamp{Sec: 1 << 60}).MarshalJSON(); err != nil {
		t.Error(err)
	}
}

func TestUploadsKeepToTheQuota(t *testing.T) {
	v := volumeIn(t, t.TempDir())
	empty, half := v.used(), strings.Repeat("x", quota/2)
	v.ask("PUT file?path=a", half, 201, "")
	v.ask("PUT file?path=b", half, 507, "quota")
	if status, said := v.try("PUT file?path=new/b&force=true", io.MultiReader(strings.NewReader(half))); status != 507 {
		t.Errorf("an upload of unknown length gives %d %s", status, said)
	}
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if status, said := v.try("PUT file?path=a&force=true", cut); status != 400 {
		t.Errorf("an upload that is cut short gives %d %s", status, said)
	}
	v.ask("GET file?path=a", "", 200, half)
	v.ask("GET path?path=new", "", 404, "")
	v.checkCount()
	v.ask("DELETE path?path=a", "", 204, "")
	if v.used() != empty {
		t.Errorf("an emptied volume counts %d bytes, and a new one %d", v.used(), empty)
	}
	v.ask("PUT file?path=b", half, 201, "")
	v.must(errors.Join(v.Remove(), v.Remove()))
	v.ask("GET file?path=b", "", 404, "volume was not found")
	if v.used() != 0 {
		t.Errorf("no volume counts %d bytes", v.used())
	}
}

func TestADeepTreeIsCountedAndRemoved(t *testing.T) {
	v := volumeIn(t, t.TempDir())
	const depth = 3000 // beyond the longest path
	dir, err := unix.Open(v.Source(), unix.O_PATH, 0)
	v.must(err)
	for range depth {
		v.must(unix.Mkdirat(dir, "d", 0o700))
		below, err := unix.Openat(dir, "d", unix.O_PATH, 0)
		v.must(errors.Join(err, unix.Close(dir)))
		dir = below
	}
	v.must(unix.Close(dir))
	if used := v.recount(); used < depth*4096 {
		t.Errorf("it counts %d bytes", used)
	}
	v.ask("PUT file?path=f", "", 507, "")
	v.ask("DELETE path?path=d", "", 204, "")
	v.ask("PUT file?path=f", "", 201, "")
	v.checkCount()
}

func TestAKilledUploadLeavesTheOldFile(t *testing.T) {
	const variable = "CONTENT_TEST_UPLOAD_IN"
	if dir := os.Getenv(variable); dir != "" {
		volumeIn(t, dir).try("PUT file?path=f&force=true", os.Stdin)
		return
	}
	dir := t.TempDir()
	v := volumeIn(t, dir)
	v.ask("PUT file?path=f", "old", 201, "")
	before := v.used()
	server := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	server.Env = []string{variable + "=" + dir}
	body, err := server.StdinPipe()
	v.must(errors.Join(err, server.Start()))
	kill := func() { _ = server.Process.Kill() }
	defer kill()
	defer time.AfterFunc(time.Minute, kill).Stop()
	// A pipe holds little, so most of this is on disk once the write returns.
	_, err = body.Write(make([]byte, 3*uploadStep))
	v.must(err)
	if during := v.recount(); during < before+uploadStep {
		t.Errorf("a recount during the upload leaves %d bytes", during)
	}
	v.must(server.Process.Kill())
	_ = server.Wait() // it was killed

	v.ask("GET file?path=f", "", 200, "old")
	if names, _ := os.ReadDir(v.Source()); len(names) != 1 {
		t.Errorf("the volume has %v", names)
	}
	after := v.recount()
	if left, _ := os.ReadDir(filepath.Join(v.Dir, uploadsName)); after != before || len(left) > 0 {
		t.Errorf("a recount leaves %v and %d bytes, want %d", left, after, before)
	}
}
