// Package seal encrypts what a finished run keeps, with age, and opens it
// again. It runs on the host.
//
// The record becomes audit.jsonl.age, and each folder NAME of the run becomes
// NAME.age, an encrypted tar archive. An archive that the run kept, such as of
// its root, is encrypted as it is. At every moment one of the two forms is
// whole on disk, so a crash loses nothing.
package seal

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// partSuffix marks what is half made or half removed.
const partSuffix = ".part"

// ErrNeedsIdentity is in the error for a sealed run that no identity opens.
var ErrNeedsIdentity = errors.New("is encrypted")

// ParseRecipients reads the entries of audit.encrypt_to.
func ParseRecipients(entries []string) ([]age.Recipient, error) {
	var all []age.Recipient
	for i, entry := range entries {
		recipients, err := age.ParseRecipients(strings.NewReader(entry))
		if err != nil {
			return nil, fmt.Errorf("audit.encrypt_to[%d] is not an age public key, which `age-keygen -y` prints as age1…", i)
		}
		all = append(all, recipients...)
	}
	if len(all) > 1 {
		// Some sorts of key cannot be mixed, and the end of the run is too late to say so.
		if _, err := age.Encrypt(io.Discard, all...); err != nil {
			return nil, fmt.Errorf("audit.encrypt_to: %w", err)
		}
	}
	return all, nil
}

// ReadIdentities reads files of age private keys.
func ReadIdentities(paths []string) ([]age.Identity, error) {
	var all []age.Identity
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("read the identity: %w", err)
		}
		identities, err := age.ParseIdentities(io.LimitReader(f, 1<<20))
		f.Close()
		if err != nil {
			return nil, fmt.Errorf("%s is not a file of age private keys, as `age-keygen` writes", path)
		}
		all = append(all, identities...)
	}
	return all, nil
}

// Seal encrypts whatever of a run is in the clear, if its policy asks for
// that. The run's sandbox must be gone, and the caller its creator or have it locked.
func Seal(run *store.Run) error {
	recipients, err := ParseRecipients(run.Info().EncryptTo)
	if err != nil || len(recipients) == 0 {
		return err
	}
	if err := sealFolder(run, recipients); err != nil {
		return fmt.Errorf("encrypt run %s: %w", run.ID, err)
	}
	return run.Update(func(info *store.Info) {
		// The record has the arguments, which may say as much as anything in it.
		info.Sealed, info.Command = true, info.Command[:min(1, len(info.Command))]
	})
}

func sealFolder(run *store.Run, recipients []age.Recipient) error {
	entries, err := wholeEntries(run)
	for _, entry := range entries {
		path := run.Path(entry.Name())
		switch {
		case entry.IsDir():
			err = errors.Join(err, encrypt(path, recipients, pack))
		case isArchive(path), strings.HasPrefix(path, run.RecordPath()) && !strings.HasSuffix(path, store.SealedSuffix):
			err = errors.Join(err, encrypt(path, recipients, copyFile))
		}
	}
	return err
}

func isArchive(path string) bool { return strings.HasSuffix(path, ".tar") }

// wholeEntries lists a run's folder, clearing away what an interruption left.
func wholeEntries(run *store.Run) (whole []fs.DirEntry, err error) {
	entries, err := os.ReadDir(run.Dir())
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), partSuffix) {
			err = errors.Join(err, store.RemoveTree(run.Path(entry.Name())))
		} else {
			whole = append(whole, entry)
		}
	}
	return whole, err
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// encrypt replaces path with its sealed form, which is on the disk before the
// clear one goes.
func encrypt(path string, recipients []age.Recipient, write func(io.Writer, string) error) error {
	err := atomicfile.Options{TempSuffix: partSuffix}.Fill(path+store.SealedSuffix, func(f *os.File) error {
		w, err := age.Encrypt(f, recipients...)
		if err != nil {
			return err
		}
		return errors.Join(write(w, path), w.Close())
	})
	if err != nil {
		return err
	}
	if err := os.Rename(path, path+partSuffix); err != nil {
		return err
	}
	return store.RemoveTree(path + partSuffix)
}

type readCloser struct {
	io.Reader
	io.Closer
}

func decrypt(path, what string, identities []age.Identity) (io.ReadCloser, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if len(identities) == 0 {
		f.Close()
		return nil, fmt.Errorf("%s %w; pass --identity with the file of your age private key", what, ErrNeedsIdentity)
	}
	r, err := age.Decrypt(bufio.NewReader(f), identities...)
	if err == nil {
		return readCloser{r, f}, nil
	}
	f.Close()
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return nil, fmt.Errorf("%s %w to another key; pass --identity with one that audit.encrypt_to named", what, ErrNeedsIdentity)
	}
	return nil, fmt.Errorf("decrypt %s: %w", path, err)
}

// OpenFile reads a record, which is sealed if its name says so.
func OpenFile(path string, identities []age.Identity) (io.ReadCloser, error) {
	if strings.HasSuffix(path, store.SealedSuffix) {
		return decrypt(path, path, identities)
	}
	return os.Open(path)
}

// OpenRecord reads a run's record, sealed or not. Nothing clear touches the disk.
func OpenRecord(run *store.Run, identities []age.Identity) (io.ReadCloser, error) {
	f, err := os.Open(run.RecordPath())
	if err == nil {
		return f, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	r, err := decrypt(run.RecordPath()+store.SealedSuffix, "run "+run.ID, identities)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the record of run %s is missing: %w", run.ID, fs.ErrNotExist)
	}
	return r, err
}

// Open decrypts the folders of a run that the caller has locked, in place, until
// reseal is called. If the caller dies first, the next command seals them. It
// does nothing to a run that is not sealed.
func Open(run *store.Run, identities []age.Identity) (reseal func() error, err error) {
	if !run.Info().Sealed {
		return func() error { return nil }, nil
	}
	if err := run.Reopen(); err != nil {
		return nil, err
	}
	reseal = func() error {
		if err := Seal(run); err != nil {
			return err
		}
		return run.Finish(nil)
	}
	entries, err := wholeEntries(run)
	for _, entry := range entries {
		path, sealed := strings.CutSuffix(run.Path(entry.Name()), store.SealedSuffix)
		if err == nil && sealed && !strings.HasPrefix(path, run.RecordPath()) {
			err = openInPlace(path, "run "+run.ID, identities)
		}
	}
	if err != nil {
		return nil, errors.Join(err, reseal())
	}
	return reseal, nil
}

func openInPlace(path, what string, identities []age.Identity) error {
	r, err := decrypt(path+store.SealedSuffix, what, identities)
	if err != nil {
		return err
	}
	defer r.Close()
	// Where a crash left both forms, they contain the same.
	if _, err := os.Lstat(path); err != nil {
		write := unpack
		if isArchive(path) {
			write = saveFile
		}
		if err := write(r, path+partSuffix); err != nil {
			return fmt.Errorf("decrypt the %s of %s: %w", filepath.Base(path), what, err)
		}
		if err := os.Rename(path+partSuffix, path); err != nil {
			return err
		}
	}
	return os.Remove(path + store.SealedSuffix)
}

func saveFile(r io.Reader, path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
