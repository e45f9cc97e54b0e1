package supervisor

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type snapshotPart struct {
	// from is the manifest of Config.Restore, or the zero value.
	from snapshot.Manifest
	// saver is nil, and the rest unset, unless the sandbox can be saved.
	saver      isolation.Saver
	key        snapshot.Key
	lineage    string
	generation int // zero unless memory was restored

	source *snapshot.Snapshot
}

// unsavable says why the sandbox can be neither saved nor restored, if so.
func (s *Sandbox) unsavable() error {
	switch p := s.policy; {
	case !kinds.OwnKernel(p.Isolation):
		return errclass.Unsupported("snapshots need `isolation: gvisor` or `microvm`")
	case !s.spec.Ephemeral:
		return errclass.Unsupported("snapshots need `filesystem.root: ephemeral`")
	case p.Workspace.Mode != policy.WorkspaceNone:
		return errclass.Unsupported("snapshots need `workspace.mode: none`")
	}
	for _, share := range s.fixedShares() {
		if share.Mode != wall.ReadOnly {
			return errclass.Unsupported("%s is a writable folder of the host, which a snapshot cannot include; "+
				"snapshots are for sandboxes with the daemon, such as the server's, without `home` or `filesystem.write`", share.Target)
		}
	}
	return nil
}

// openSnapshot reads the manifest of Config.Restore.
func (s *Sandbox) openSnapshot() (err error) {
	if s.config.Restore == "" {
		return nil
	}
	p := &s.snapshot
	if p.key, err = snapshot.LoadKey(s.store); err != nil {
		return err
	}
	if p.source, err = snapshot.Open(s.config.Restore, p.key); err != nil {
		return s.restoreError(err)
	}
	p.from = p.source.Manifest
	s.onClose(func() error {
		_ = p.source.Finish() // boot reports it, if the start gets so far
		return nil
	})
	return nil
}

func (s *Sandbox) encryptsSnapshots() bool { return len(s.policy.Audit.EncryptTo) > 0 }

// finishRestore comes once the wall has read what it starts from. Damage there is a better reason than the wall's own.
func (s *Sandbox) finishRestore() error {
	if s.snapshot.source == nil {
		return nil
	}
	err := s.snapshot.source.Finish()
	switch {
	case err == nil:
		return nil
	case s.Resumed():
		return s.resumeError(err)
	}
	return s.restoreError(err)
}

func (s *Sandbox) restoreError(err error) error {
	return fmt.Errorf("restoring the snapshot %s: %w", s.config.Restore, err)
}

// resumeError explains a wall's failure to start, if that was from saved memory.
func (s *Sandbox) resumeError(err error) error {
	if !s.Resumed() {
		return err
	}
	// The kernel quotes the state, and a crash of it runs to pages.
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return s.restoreError(fmt.Errorf("%w: %.300s", snapshot.ErrMemory, plain.Line(cause)))
}

// planLineage runs once the shares are known, and before the gateway is made.
func (s *Sandbox) planLineage() (err error) {
	p := &s.snapshot
	switch why := s.unsavable(); {
	case why != nil && p.source != nil:
		return s.restoreError(why)
	case why != nil:
		return nil
	case p.source != nil:
		p.lineage = p.from.Lineage
	default:
		p.lineage = rand.Text()
		p.key, err = snapshot.LoadKey(s.store)
	}
	p.saver = s.wall.(isolation.Saver)
	return err
}

// lineage is nil for a sandbox that cannot be saved, whose CA dies with it.
func (s *Sandbox) lineage() *gateway.Lineage {
	p := &s.snapshot
	if p.saver == nil {
		return nil
	}
	return &gateway.Lineage{Key: p.key.Authority(p.lineage), Root: p.from.Root, Names: p.from.Names}
}

// planRestore tells the wall what to start from, once s.spec is whole.
func (s *Sandbox) planRestore() (err error) {
	p := &s.snapshot
	if p.saver == nil {
		return nil
	}
	var from isolation.Saved
	if p.source != nil {
		if from, err = s.openSaved(); err != nil {
			return s.restoreError(err)
		}
	}
	p.generation, from.OneStream = from.Generation, s.encryptsSnapshots()
	p.saver.AllowSaving(from)
	return nil
}

// openSaved opens the memory if it fits this sandbox, and otherwise the files.
func (s *Sandbox) openSaved() (from isolation.Saved, err error) {
	p := &s.snapshot
	program, walls, err := s.fingerprints()
	if err != nil {
		return from, err
	}
	var misfit string
	switch {
	case s.config.FilesOnly:
		misfit = "only its files were asked for"
	case s.policy.Isolation == policy.MicroVM:
		misfit = "a microVM neither saves nor loads memory"
	case p.from.MemoryBytes == [wall.MemoryParts]int64{}:
		misfit = "its memory was not saved"
	case program != p.from.Program:
		misfit = "another build of Glassroom made it"
	case walls != p.from.Walls:
		misfit = "the image, user, shares, limits or denied commands have changed"
	default:
		misfit = s.changedMapping()
	}
	e := audit.Event{Kind: audit.Snapshot, Op: "restore", Target: p.from.Run, Reason: misfit}
	if misfit == "" {
		from.Generation = p.from.Generation + 1
		from.Memory, err = p.source.Memory()
	} else {
		e.Op = "restore-files"
		from.Files, err = p.source.Files()
		clear(s.daemon.homeFiles) // the home has them, and they are the workload's by now
		s.notice(fmt.Sprintf("the snapshot of run %s is restored without its processes, as %s", p.from.Run, misfit))
	}
	if err == nil {
		s.events.Record(e)
	}
	return from, err
}

// changedMapping says which file, if any, a saved process would find other bytes in.
func (s *Sandbox) changedMapping() string {
	view := rootfs.NewView(&s.spec.Root, s.sharedBinds())
	for _, mapped := range s.snapshot.from.Mapped {
		if slices.ContainsFunc(s.spec.Root.Files, func(f rootfs.File) bool { return f.Path == mapped.Path }) {
			continue
		}
		var info fs.FileInfo
		found, err := view.Resolve(mapped.Path)
		if err == nil {
			info, err = os.Lstat(found.Host)
		}
		if err != nil || info.Size() != mapped.Size || info.ModTime().UnixNano() != mapped.Modified {
			return fmt.Sprintf("%.200s, which one of them uses, has changed", plain.Line(mapped.Path))
		}
	}
	return ""
}

// fingerprints identify what saved memory depends on. The settings are those
// that the kernel keeps in its state, where a new policy would not reach them.
func (s *Sandbox) fingerprints() (program, walls string, err error) {
	settings := struct {
		Image, Home            string
		AsRoot, NoExec, Daemon bool
		Limits                 wall.Limits
		Shares                 []wall.Share
		Denied                 []string
		CommandTime            policy.Duration // the daemon keeps it
	}{
		s.imageDigest, s.spec.Root.Home, s.spec.AsRoot, s.spec.NoExecScratch, s.config.Daemon,
		s.spec.Limits, s.fixedShares(), s.spec.Commands.Denied, s.policy.Limits.CommandTime,
	}
	settings.Limits.Memory = int64(s.policy.Limits.Memory) // the host's own size differs a little between boots
	encoded, err := json.Marshal(settings)
	if err != nil {
		return "", "", err
	}
	program, err = snapshot.Program()
	return program, fmt.Sprintf("sha256:%x", sha256.Sum256(encoded)), err
}

// Resumed reports whether the sandbox has a snapshot's processes, and not only its files.
func (s *Sandbox) Resumed() bool { return s.snapshot.generation > 0 }

// greetResumed waits until the guest init has taken up its new socket.
func (s *Sandbox) greetResumed() error {
	if !s.Resumed() {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.alive, time.Minute)
	defer cancel()
	if err := s.ask(ctx, &control.Request{Op: control.OpGreet}); err != nil {
		return s.resumeError(fmt.Errorf("the guest init does not answer: %w", err))
	}
	return nil
}

// Snapshot saves the sandbox in dir, which must be missing or empty. The sandbox
// stands still meanwhile and then runs on, also if this fails or ctx ends.
func (s *Sandbox) Snapshot(ctx context.Context, dir string) error {
	return s.Save(ctx, dir, Saving{})
}

// Saving is how Save differs from Snapshot.
type Saving struct {
	// FilesOnly leaves out the memory and the processes.
	FilesOnly bool
	// Final keeps the sandbox still after a success, for the caller to Kill. What it
	// did meanwhile, such as a request to the outside, a restore would do again.
	Final bool
	// Then, if set, is the last step. Its failure is Save's.
	Then func() error
}

// Save is Snapshot with options.
func (s *Sandbox) Save(ctx context.Context, dir string, how Saving) error {
	if err := s.takeSnapshot(ctx, dir, how); err != nil {
		return fmt.Errorf("taking a snapshot of run %s: %w", s.run.ID, err)
	}
	return nil
}

func (s *Sandbox) takeSnapshot(ctx context.Context, dir string, how Saving) (err error) {
	p := &s.snapshot
	if p.saver == nil {
		return s.unsavable()
	}
	m := snapshot.Manifest{Run: s.run.ID, Lineage: p.lineage, Generation: p.generation, Volumes: s.volumeIDs()}
	if m.Program, m.Walls, err = s.fingerprints(); err != nil {
		return err
	}
	// Headers and the kernel's own structures come on top of what the limits count.
	const slack = 256 << 20
	limits := s.spec.Limits
	draft, err := snapshot.Create(dir, 2*limits.Disk+slack, limits.Memory+limits.Disk+limits.Scratch*int64(len(wall.ScratchFolders))+slack)
	if err != nil {
		return err
	}
	defer draft.Close()
	if s.encryptsSnapshots() {
		draft.Encrypt(p.key)
	}
	if how.FilesOnly {
		for i := range draft.Memory {
			draft.Memory[i] = io.Discard
		}
	}
	if s.spec.Docker && !how.FilesOnly {
		// gVisor saves no bridge, and nothing of a container's network. A final save ends the containers anyway.
		resting, err := s.restEngine(ctx, how.Final)
		if err != nil {
			return err
		}
		defer resting.Close()
	}
	commit := func() error {
		if err := draft.Commit(&m, p.key); err != nil || how.Then == nil {
			return err
		}
		return how.Then()
	}
	// A microVM's guest writes its files itself, so it cannot be stopped first.
	if how.Final && s.policy.Isolation != policy.MicroVM {
		return s.whileRunning(func() error { return s.saveStopped(ctx, draft, &m, commit) })
	}
	if err := s.whileRunning(func() error { return s.save(ctx, draft, &m) }); err != nil {
		return err
	}
	return commit()
}

// whileRunning does something to a sandbox that is not suspended, and that nothing suspends meanwhile.
func (s *Sandbox) whileRunning(do func() error) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if s.paused {
		return errSuspended
	}
	return do()
}

// saveStopped relies on the kernel counting its pauses, so that the end of the save does not wake it.
func (s *Sandbox) saveStopped(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest, commit func() error) error {
	if err := s.wall.Pause(); err != nil {
		return err
	}
	err := s.save(ctx, draft, m)
	if err == nil {
		err = commit()
	}
	if err != nil {
		_ = s.wall.Unpause() // it fails only with a kernel that is gone, which ends the run
		return err
	}
	s.paused = true
	return nil
}

func (s *Sandbox) save(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.alive, func() { cancel(s.ending()) })()
	m.Taken = time.Now()
	if m.Mapped, err = s.snapshot.saver.Save(ctx, draft.Files, draft.Memory); err != nil {
		return err
	}
	if breach, ok := s.record.monitor.Breach(); ok {
		return errors.New("it " + s.scrub(breachReason(breach)))
	}
	// After the memory, so that these include all that it can refer to.
	m.Root, m.Names = s.gateway.SaveLineage()
	m.Secrets, m.Programs = s.broker.secrets.Placeholders(), s.judge.Programs()
	for pid, name := range m.Programs {
		m.Programs[pid] = s.scrub(name)
	}
	s.events.Record(audit.Event{Kind: audit.Snapshot, Op: "save", Target: s.run.ID, Millis: time.Since(m.Taken).Milliseconds()})
	return nil
}
