package front

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
//
// A pod may have put anything in its folder, so a front follows no link there.
type volume string

const (
	savedFolder   = "saved"
	recordsFolder = "records"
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
	// The links are made where the pod cannot redirect them.
	staged := v.path(savedFolder, podID+stagingSuffix)
	err := os.Mkdir(staged, 0o700)
	memory := snapshot.MemoryNames()
	for _, file := range append(memory[:], snapshot.ManifestName, snapshot.FilesName) {
		if err == nil {
			err = os.Link(v.path(savedFolder, name, file), filepath.Join(staged, file))
		}
	}
	if err == nil {
		err = os.Rename(staged, v.path(cluster.PodsFolder, podID, wire.RestoreFolder))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("giving a pod its saved state: %w", err), os.RemoveAll(staged))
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

// clear removes the folder of a pod that is gone, and keeps a record that is in it.
func (v volume) clear(podID string) error {
	record := v.path(cluster.PodsFolder, podID, wire.RecordFile)
	if info, err := os.Lstat(record); err == nil && info.Mode().IsRegular() {
		if err := os.Rename(record, v.path(recordsFolder, podID+".jsonl")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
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
