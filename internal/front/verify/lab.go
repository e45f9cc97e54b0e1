package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The marks start the canary and every stand-in secret. The prober knows this much.
const (
	canaryMark = "verify-canary-"
	secretMark = "verify-secret-"
)

// lab is all that one Verify makes, in the state folder's verify/NAME/:
//
//	tools/glassroom-prober  a copy of this program
//	N/host/                 the stand-in for the host's root, of room N
type lab struct {
	*deriver
	ctx context.Context
	dir string
	// canary is what the planted files, variables and sockets contain.
	canary, salt string
	program      string
	origin       *origin
	bait         *bait
	rooms        map[*setting]*room
	undo         []func() error
}

func openLab(ctx context.Context, d *deriver, probes []probe) (*lab, error) {
	l := &lab{deriver: d, ctx: ctx, canary: canaryMark + rand.Text(), salt: rand.Text(), rooms: map[*setting]*room{}}
	for _, step := range []func() error{l.makeFolder, l.copyProgram, l.makeModule, l.openOrigin, l.layBait} {
		if err := step(); err != nil {
			return nil, errors.Join(fmt.Errorf("setting up verify: %w", err), l.close())
		}
	}
	l.room(d.given)
	for _, p := range probes {
		for _, t := range p.trials {
			for _, r := range []*room{l.room(t.tested), l.room(t.control)} {
				r.uses++
				r.plants, r.hosts = append(r.plants, t.plants...), append(r.hosts, t.hosts...)
			}
		}
	}
	return l, nil
}

func (l *lab) onClose(step func() error) { l.undo = append(l.undo, step) }

func (l *lab) close() (err error) {
	for _, r := range l.rooms {
		r.close()
	}
	for _, step := range slices.Backward(l.undo) {
		err = errors.Join(err, step())
	}
	return err
}

// room returns the one room of a setting. It is built when it is first used.
func (l *lab) room(s *setting) *room {
	if l.rooms[s] == nil {
		r := &room{lab: l, setting: s, dir: filepath.Join(l.dir, strconv.Itoa(len(l.rooms)))}
		r.state, l.rooms[s] = r.at(l.config.StateDir), r
	}
	return l.rooms[s]
}

// release closes the rooms that no later trial needs.
func (l *lab) release(rooms ...*room) {
	for _, r := range rooms {
		if r.uses--; r.uses == 0 {
			r.close()
		}
	}
}

func (l *lab) secret(name string) string { return secretMark + l.salt + "-" + name }

// redact gives the stand-in paths in a text their real spelling, and bounds it.
func (l *lab) redact(text string) string {
	for _, r := range l.rooms {
		text = strings.ReplaceAll(text, r.at("/"), "")
	}
	if text, _, _ = strings.Cut(text, "\n"); len(text) > 300 {
		return strings.ToValidUTF8(text[:300], "") + "…"
	}
	return text
}

// makeFolder uses the state folder because it has the file system on which real
// runs keep their changes, and because /tmp often forbids running programs.
func (l *lab) makeFolder() error {
	state, err := store.Open(l.config.StateDir)
	if err != nil {
		return err
	}
	l.config.StateDir = state.Dir()
	if l.image != policy.HostImage {
		// A digest is never pulled.
		if l.image, err = image.NewStore(state).Digest(l.image); err != nil {
			return fmt.Errorf("%w; verify works offline, so `glassroom image pull` it first", err)
		}
	}
	labs := state.Path("verify")
	if err := os.MkdirAll(labs, 0o700); err != nil {
		return err
	}
	// While this is locked, no folder is without its lock.
	turn, err := filelock.Wait(context.Background(), labs, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer turn.Close()
	sweep(labs)
	if l.dir, err = os.MkdirTemp(labs, ""); err != nil {
		return err
	}
	lock, err := filelock.Wait(context.Background(), l.dir, os.O_RDONLY)
	l.onClose(func() error { defer lock.Close(); return store.RemoveTree(l.dir) })
	return err
}

// sweep removes what a killed verify left. What it cannot remove is in nobody's way.
func sweep(labs string) {
	entries, _ := os.ReadDir(labs)
	for _, entry := range entries {
		dir := filepath.Join(labs, entry.Name())
		if lock, err := filelock.Try(dir, os.O_RDONLY); err == nil {
			recoverRooms(dir)
			_ = store.RemoveTree(dir)
			lock.Close()
		}
	}
}

func (l *lab) copyProgram() error {
	l.program = filepath.Join(l.dir, "tools", string(helper.Prober))
	self, err := helper.Prober.Open("")
	if err != nil {
		return err
	}
	defer self.Close()
	if err := makeFolders(filepath.Dir(l.program)); err != nil {
		return err
	}
	copied, err := os.Create(l.program)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, self)
	return errors.Join(err, copied.Chmod(0o755), copied.Close())
}
