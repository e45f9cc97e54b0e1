//go:build integration

package snapshot_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/volumes/content"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const volumeQuota = 8 << 20

// volume makes one in the state folder. All of a host's have one ledger.
func (h *host) volume(id string) content.Folder {
	f := content.Folder{Dir: h.config.StateDir + "/volumes/" + id, Ledger: h.config.StateDir + "/volumes/ledger", Quota: volumeQuota}
	must(h.t, f.Create())
	return f
}

func at(f content.Folder, target string) supervisor.Volume {
	return supervisor.Volume{ID: filepath.Base(f.Dir), Source: f.Source(), Target: target, Ledger: f.Ledger, Quota: f.Quota}
}

// with gives the next sandboxes these volumes.
func (h *host) with(volumes ...supervisor.Volume) *host {
	h.config.Volumes = volumes
	return h
}

func used(t *testing.T, f content.Folder) int64 {
	t.Helper()
	file, err := ledger.OpenFile(f.Ledger)
	must(t, err)
	defer file.Close()
	count, err := ledger.New(int(file.Fd()), f.Quota).Used()
	must(t, err)
	return count
}

// checkCount fails unless a recount finds what the ledger says.
func checkCount(t *testing.T, folders ...content.Folder) {
	t.Helper()
	var dirs []string
	for _, f := range folders {
		dirs = append(dirs, f.Dir)
	}
	before := used(t, folders[0])
	must(t, content.Recount(folders[0].Ledger, dirs))
	if after := used(t, folders[0]); after != before {
		t.Fatalf("the ledger had %d bytes, and a recount finds %d", before, after)
	}
}

const asUser = "setpriv --reuid 1000 --regid 1000 --clear-groups "

func TestVolumesAreSharedLiveUnderOneQuota(t *testing.T) {
	h := newHost(t, "")
	one, two := h.volume("one"), h.volume("two")
	empty := used(t, one)
	a := h.with(at(one, "/mnt/deep/one"), at(two, "/tmp/two")).startKeeper()
	b := h.with(at(one, "/home/user/in/one")).startKeeper()

	a.sh("cd /mnt/deep/one; echo SECRET=1 > .env; mkdir d; "+asUser+"sh -c 'echo user >> .env; touch d/f /tmp/two/f'", "")
	b.sh("cd /home/user/in; "+asUser+"touch beside; cat one/.env; ls one/d", "SECRET=1\nuser\nf")
	b.sh("cd /home/user/in/one; chmod 6755 .env; chmod 2000 d; stat -c %a .env d; chown 7:7 .env; rm -r d .env", "755\n700")
	// Enough calls for both kernels to cache names.
	for i := range 3 {
		a.py(fmt.Sprintf("[os.listdir('/mnt/deep/one') for _ in range(50)]; open('/mnt/deep/one/n', 'w').write('%d' * %d)", i, i+1), "")
		b.py("print(*{open('/home/user/in/one/n').read() for _ in range(50)})", strings.Repeat(fmt.Sprint(i), i+1))
	}

	// Each round frees and takes the same room from both sides, so a refund that is made twice shows in the count.
	const race = `
with open("%[1]s/log", "ab", buffering=0) as log:
    for i in range(300):
        log.write(b"%[2]s %%d\n" %% i)
        with contextlib.suppress(FileNotFoundError, FileExistsError), open("%[1]s/x", "ab", buffering=0) as x:
            x.write(b"x" * 9000)
            [lambda: x.truncate(10), lambda: os.link("%[1]s/x", "%[1]s/y"), lambda: os.rename("%[1]s/y", "%[1]s/x"),
             lambda: os.remove("%[1]s/x"), lambda: os.remove("%[1]s/y")][i %% 5]()`
	var both sync.WaitGroup
	var said [2]string
	both.Go(func() { said[0] = a.eval(fmt.Sprintf(race, "/mnt/deep/one", "a")) })
	both.Go(func() { said[1] = b.eval(fmt.Sprintf(race, "/home/user/in/one", "b")) })
	if both.Wait(); said != [2]string{} {
		t.Fatal(said)
	}
	a.sh("sort -u /mnt/deep/one/log | grep -c '^[ab] [0-9]*$'", "600")
	checkCount(t, one, two)

	const full = "OSError [Errno 28] No space left on device"
	a.sh("rm /mnt/deep/one/* /tmp/two/*; head -c 5M /dev/zero > /tmp/two/big; df --output=size -k /tmp/two | tail -1", "8192")
	b.py("os.chdir('/home/user/in/one'); f = open('f', 'wb', buffering=0); f.truncate(4 << 20)", full)
	b.py("os.posix_fallocate(f.fileno(), 0, 4 << 20)", full)
	b.py("print(f.write(b'x' * (2 << 20)))", "2097152")
	if said := b.eval("for i in range(300): os.close(os.open('empty%d' % i, os.O_CREAT))"); !strings.HasPrefix(said, full) {
		t.Fatalf("more empty files than there is room for give %q", said)
	}
	// A deleted file is charged for as long as any sandbox has it open, whatever a recount finds.
	a.sh("rm /mnt/deep/one/*", "")
	checkCount(t, one, two)
	a.py("os.truncate('/tmp/two/big', 7 << 20)", full+": '/tmp/two/big'")
	b.py("f.close()", "")
	a.sh("truncate -s 7M /tmp/two/big; rm /tmp/two/big", "")
	if left := used(t, one); left > empty+16<<10 { // a folder keeps the length that it has had
		t.Errorf("empty volumes count %d bytes, and new ones %d", left, empty)
	}

	must(t, errors.Join(one.Remove(), two.Remove()))
	b.py("open('f', 'w')", "FileNotFoundError [Errno 2] No such file or directory: 'f'")
	if left := used(t, one); left != 0 {
		t.Errorf("no volumes count %d bytes", left)
	}
}

const useVolume = `
import ctypes, fcntl, mmap
os.makedirs("/data/work"); os.chdir("/data/work")
def made(name):
    f = open(name, "w+b", buffering=0)
    f.write(name.encode().ljust(4096, b"."))
    f.seek(1)
    return f
kept, changed, replaced, deleted, unlinked, moved = map(made, "kept changed replaced deleted unlinked moved".split())
os.remove("unlinked")
shared, private, lost = mmap.mmap(kept.fileno(), 0), mmap.mmap(kept.fileno(), 0, mmap.MAP_PRIVATE), mmap.mmap(deleted.fileno(), 0)
shared[10:12], private[20:22], lost[0:1] = b"sh", b"pr", b"D"
log, folder = open("log", "ab", buffering=0), os.open(".", os.O_RDONLY)
fcntl.flock(kept, fcntl.LOCK_EX)
os.mkfifo("fifo"); fifo = os.open("fifo", os.O_RDWR); os.write(fifo, b"queued")
server = socket.socket(socket.AF_UNIX); server.bind("socket"); server.listen()
subprocess.run("cp /bin/sleep .", shell=True); sleeper = subprocess.Popen(["./sleep", "1000"])
libc = ctypes.CDLL(None); watch = libc.inotify_init(); libc.inotify_add_watch(watch, b"/data", 0x100)
`

func TestProcessesKeepTheirVolumeAcrossRestores(t *testing.T) {
	h := newHost(t, "")
	one, two := h.volume("one"), h.volume("two")
	work := one.Source() + "/work/"
	const stale = "OSError [Errno 116] Stale file handle"

	// A template's snapshot has no volume.
	template := h.startKeeper()
	template.py("before = 'kept'", "")
	first := h.with(at(one, "/data")).start(template.save())
	first.py(useVolume+"print(before)", "kept")
	must(t, os.Rename(work+"moved", work+"elsewhere"))
	saved := first.save()
	first.py("shared[12:13] = b'!'; print(unlinked.read(3), os.pread(kept.fileno(), 3, 10))", "b'nli' b'sh!'")
	first.finish()

	must(t, errors.Join(
		os.WriteFile(work+"changed", []byte("CHANGED"), 0o644), os.Remove(work+"replaced"), os.WriteFile(work+"replaced", []byte("new"), 0o644),
		os.Remove(work+"deleted"), os.WriteFile(work+"log", []byte("other\n"), 0o644), os.Mkdir(one.Source()+"/meanwhile", 0o755),
		os.Rename(one.Dir, one.Dir+"-moved"),
	))
	relocated := at(one, "/data")
	relocated.Source, work = one.Dir+"-moved/data", one.Dir+"-moved/data/work/"
	second := h.with(relocated, at(two, "/more")).start(saved)
	second.py("print(os.getcwd(), kept.read(3), changed.read(3), moved.read(3), sleeper.poll())", "/data/work b'ept' b'HAN' b'ove' None")
	for _, name := range []string{"replaced", "deleted", "unlinked"} {
		second.py(name+".read(1)", stale)
		second.py(name+".write(b'x')", stale)
	}
	second.py("print(shared[10:13], private[20:22], open('replaced').read(), 'kept' in os.listdir(folder))", "b'sh!' b'pr' new True")
	second.py("print(os.read(fifo, 9), socket.socket(socket.AF_UNIX).connect('socket'))", "b'queued' None")
	second.py("print(b'meanwhile' in os.read(watch, 999))", "True")
	second.py("fcntl.flock(open('kept'), fcntl.LOCK_EX | fcntl.LOCK_NB)", "BlockingIOError [Errno 11] Resource temporarily unavailable")
	second.py("log.write(b'mine'); shared[0:1] = b'K'; shared.flush(); replaced.close(); os.mkdir('/more/made')", "")
	second.sh("cat /data/work/log; head -c 4 /data/work/kept; rm /data/work/sleep", "other\nmineKept")
	again := second.save()
	h.start(again).py("print(kept.read(1), shared[:4], os.listdir('/more'))", "b'.' b'Kept' ['made']")

	// Another volume in its place, none, and one that is gone.
	for _, volumes := range [][]supervisor.Volume{{at(two, "/data")}, nil, {at(one, "/data")}} {
		third := h.with(volumes...).start(again)
		for _, code := range []string{"kept.read(1)", "log.write(b'x')", "os.fstat(kept.fileno())"} {
			third.py(code, stale)
		}
		for _, code := range []string{"open('kept')", "open('new', 'w')", "os.listdir(folder)", "os.listdir('..')"} {
			if said := third.eval(code); !strings.Contains(said, "Errno") {
				t.Errorf("%s, without its volume, gives %q", code, said)
			}
		}
		third.py("print(subprocess.run('cat /proc/%d/cwd/kept' % os.getpid(), shell=True, cwd='/').returncode)", "1")
		if len(volumes) == 1 && volumes[0].ID == "two" {
			third.sh("ls /data", "made")
			// What was lost stays lost, and the volume is mounted afresh.
			h.with(relocated).start(third.save()).py("print(open('/data/work/log').read(5)); kept.read(1)", "other\n"+stale)
		} else {
			third.sh("ls /data /more", "/data:\n\n/more:")
		}
		third.finish()
	}
	if log, err := os.ReadFile(work + "log"); string(log) != "other\nmine" {
		t.Errorf("the log has %q: %v", log, err)
	}
}

func TestASnapshotHasNothingOfAVolume(t *testing.T) {
	h := newHost(t, "")
	one := h.volume("one")
	const marker = "only the volume has this"
	must(t, os.WriteFile(one.Source()+"/file", []byte(marker+"!"), 0o644))
	b := h.with(at(one, "/data")).startKeeper()
	b.py("import mmap; f = open('/data/file', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[-1] = 63; own = 'only memory ' + 'has this'", "")
	dir := b.save()
	if hasText(t, dir, marker) || !hasText(t, dir, "only memory has this") {
		t.Error("the snapshot should have the process's memory, and not the mapped file")
	}
	h.config.FilesOnly = true
	h.start(dir).sh("cat /data/file", marker+"?")
}

func TestWhereAVolumeCanBe(t *testing.T) {
	h := newHost(t, "")
	one, shared := h.volume("one"), t.TempDir()
	h.config.Policy.Filesystem.Read = []string{shared}
	for target := range strings.FieldsSeq("/ data /a/../b /proc/x /dev/shm/x /etc /usr /home /home/user /tmp " + shared + "/x") {
		if _, err := h.with(at(one, target)).try(""); !errors.Is(err, errclass.ErrDenied) {
			t.Errorf("a volume at %s gives %v", target, err)
		}
	}
	_, err := h.with(at(one, "/a"), at(one, "/a/b")).try("")
	refused(t, err, "overlaps")
	linked := h.with().start("")
	linked.sh("ln -s /usr /link", "")
	_, err = h.with(at(one, "/link/bin")).try(linked.save())
	refused(t, err, "/link is a file or a link")
	if !errors.Is(err, errclass.ErrDenied) || errors.Is(err, snapshot.ErrMemory) {
		t.Errorf("the snapshot is blamed: %v", err)
	}

	readOnly := policy.Default(policy.Standard)
	h.config.Policy.User, h.config.Policy.Filesystem.Root = readOnly.User, readOnly.Filesystem.Root
	h.with(at(one, "/mnt/new/one"), at(one, "/home/user/one")).start("").
		sh("echo hi > /mnt/new/one/f; cat /home/user/one/f; ! touch /mnt/new/f /f 2>/dev/null", "hi")
}

func TestABusyVolumeIsSavedAtAnyMoment(t *testing.T) {
	h := newHost(t, "")
	one := h.volume("one")
	b := h.with(at(one, "/data")).startKeeper()
	b.py(`
import ctypes, mmap
os.chdir("/data")
libc = ctypes.CDLL(None); libc.inotify_add_watch(libc.inotify_init(), b"/data", 0xfff)
rounds, faults = [0, 0], []
def work(n):
    try:
        while True:
            os.makedirs(f"d{n}/e")
            with open(f"d{n}/e/f", "w+b") as f:
                f.truncate(8192)
                with mmap.mmap(f.fileno(), 0) as m:
                    m[5000:5008] = b"%8d" % rounds[n]
                    os.rename(f"d{n}", f"moved{n}")
                assert int(open(f"moved{n}/e/f", "rb").read()[5000:5008]) == rounds[n]
            os.remove(f"moved{n}/e/f"); os.rmdir(f"moved{n}/e"); os.rmdir(f"moved{n}")
            rounds[n] += 1
    except Exception as error:
        faults.append(error)
for n in range(2): threading.Thread(target=work, args=[n], daemon=True).start()`, "")
	for range 4 {
		dir := t.TempDir() + "/snapshot"
		must(t, b.Save(t.Context(), dir, supervisor.Saving{Final: true}))
		b.Kill("paused")
		_, err := b.Wait()
		must(t, err)
		b = h.start(dir)
		b.py("was = rounds[:]\nwhile not faults and min(a - b for a, b in zip(rounds, was)) < 3: time.sleep(0.01)\nprint(faults)", "[]")
	}
	b.Kill("the test is over")
	_, err := b.Wait()
	must(t, err)
}
