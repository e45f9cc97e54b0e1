package front

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

// volume is the path of the shared volume:
//
//	berths/POD_ID/   all that one pod sees of it, but for the budgets
//	budgets/         the day and month ledgers
//	saved/NAME/      paused sandboxes and snapshots, which no pod sees
//	records/NAME     records that reached no sink
//	accounts/KEY/    see package account; a pod sees only its sandbox's volumes, and their ledger
//
// A pod may have put anything in its folder, so a front follows no link there.
type volume string

const (
	savedFolder    = "saved"
	recordsFolder  = "records"
	accountsFolder = "accounts"
)

func (v volume) path(elem ...string) string {
	return filepath.Join(string(v), filepath.Join(elem...))
}

func (v volume) prepare() (err error) {
	for _, folder := range []string{cluster.PodsFolder, cluster.BudgetsFolder, savedFolder, recordsFolder} {
		err = errors.Join(err, os.MkdirAll(v.path(folder), 0o700))
	}
	return err
}

// open makes a pod's folder, which the kubelet would make for root.
func (v volume) open(podID string) error { return os.Mkdir(v.path(cluster.PodsFolder, podID), 0o700) }

// collect moves a folder that a pod has saved out of its reach, and reports whether
// it is there now. Any number of fronts may try.
func (v volume) collect(podID, folder, name string) (bool, error) {
	to := v.path(savedFolder, name)
	moveErr := os.Rename(v.path(cluster.PodsFolder, podID, folder), to)
	info, err := os.Lstat(to)
	switch {
	case err == nil:
		return info.IsDir(), nil
	case errors.Is(err, fs.ErrNotExist) && errors.Is(moveErr, fs.ErrNotExist):
		return false, nil
	}
	return false, errors.Join(moveErr, err)
}

// linkInto gives a pod a saved state, as hard links.
func (v volume) linkInto(name, podID string) error {
	memory := snapshot.MemoryNames()
	return v.link(v.path(savedFolder, name), append(memory[:], snapshot.ManifestName, snapshot.FilesName), podID, wire.RestoreFolder)
}

// link gives a pod a new folder, with hard links to some files of dir.
func (v volume) link(dir string, files []string, podID, folder string) error {
	// The links are made where the pod cannot redirect them.
	staged := v.path(savedFolder, podID+stagingSuffix)
	err := os.Mkdir(staged, 0o700)
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		if err == nil {
			err = os.Link(filepath.Join(dir, file), filepath.Join(staged, file))
		}
	}
	if err == nil {
		err = os.Rename(staged, v.path(cluster.PodsFolder, podID, folder))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("giving a pod its folder %s: %w", folder, err), os.RemoveAll(staged))
	}
	return nil
}

const stagingSuffix = ".lending"

// discard takes an empty name for none.
func (v volume) discard(name string) error {
	if name == "" {
		return nil
	}
	return os.RemoveAll(v.path(savedFolder, name))
}

// clear removes the folder of a pod that is gone, and keeps the records that are in it.
func (v volume) clear(podID string) error {
	entries, _ := os.ReadDir(v.path(cluster.PodsFolder, podID)) // another front may have been first
	for _, entry := range entries {
		if rest, isRecord := strings.CutPrefix(entry.Name(), wire.RecordPrefix); isRecord && entry.Type().IsRegular() {
			err := os.Rename(v.path(cluster.PodsFolder, podID, entry.Name()), v.path(recordsFolder, podID+rest))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return os.RemoveAll(v.path(cluster.PodsFolder, podID))
}

func (v volume) expireRecords(age time.Duration) error {
	records, err := os.ReadDir(v.path(recordsFolder))
	for _, record := range records {
		if info, infoErr := record.Info(); infoErr == nil && time.Since(info.ModTime()) > age {
			err = errors.Join(err, os.RemoveAll(v.path(recordsFolder, record.Name())))
		}
	}
	return err
}
