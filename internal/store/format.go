package store

import (
	"cmp"
	"encoding/json"
	"unicode/utf8"
)

// infoVersion is the format of run.json, and of the run folder around it.
// Format 1 has no Identity. It is read, and keeps its number when it is updated.
const infoVersion = 2

// storedInfo is Info on disk. JSON would alter a path that is not UTF-8, so such
// a path is there as bytes too.
type storedInfo struct {
	Info
	FolderBytes  []byte `json:"folder_bytes,omitempty"`
	ProjectBytes []byte `json:"project_bytes,omitempty"`
}

func encodeInfo(info Info) ([]byte, error) {
	stored := storedInfo{Info: info}
	if !utf8.ValidString(info.Folder) || !utf8.ValidString(info.Project) {
		stored.FolderBytes, stored.ProjectBytes = []byte(info.Folder), []byte(info.Project)
	}
	return json.Marshal(stored)
}

func decodeInfo(data []byte) (Info, error) {
	var stored storedInfo
	err := json.Unmarshal(data, &stored)
	stored.Folder = cmp.Or(string(stored.FolderBytes), stored.Folder)
	stored.Project = cmp.Or(string(stored.ProjectBytes), stored.Project)
	return stored.Info, err
}
