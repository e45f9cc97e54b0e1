package wall

// Use is what a call does to the file that it names.
type Use uint8

// The uses.
const (
	// UseLook only asks about the file.
	UseLook Use = iota
	// UseRead opens it for reading, or enters the folder.
	UseRead
	// UseCreate makes a name, and fails if it is taken.
	UseCreate
	// UseChange writes to the file or to its attributes, and may make it.
	UseChange
	// UseChmod changes its mode.
	UseChmod
	// UseRemove deletes it, renames it, or puts another in its place.
	UseRemove
	// UseWatch asks inotify to tell of its changes.
	UseWatch
)
