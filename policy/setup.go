package policy

// Setup is a copy of the caller's own set-up for a coding agent: instructions, settings, skills and the like.
// Presets fill it in, without credentials. A policy file cannot set it, and it is never encoded.
type Setup struct {
	Files []SetupFile
	// Notes say what was left out, and why. Each is shown once for a home.
	Notes []string
}

// SetupFile is one file of a Setup.
type SetupFile struct {
	// Preset brought it. A start leaves alone what other presets have brought to the same home.
	Preset string
	// Path starts with ~/ for a file that each start restores in the home. An absolute one is made
	// for this run alone, and may have placeholders; see SecretRef.
	Path       string
	Content    string
	Executable bool
	// Settings marks JSON, or TOML in a .toml file, whose keys are merged into those that the home has. It may contain HomeRef.
	Settings bool
}

// HomeRef is the text that stands for the sandbox's home folder in the settings of a Setup.
const HomeRef = "${glassroom.home}"
