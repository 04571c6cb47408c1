package binfile

import (
	"errors"
	"fmt"
)

// A Format is a kind of file that a package reads.
type Format struct {
	Kind    *Kind
	Corrupt error  // the package's ErrCorrupt
	Remedy  string // for a damaged file
}

// A ContentError says what a refused file seems to be, and what to do about it.
type ContentError struct {
	Seems  *Kind // nil if the file begins like nothing known
	empty  bool
	format Format
	fault  error
}

func (e *ContentError) Error() string {
	switch {
	case e.empty:
		return fmt.Sprintf("%v; the file is empty: %s", e.fault, e.format.Remedy)
	case e.Seems == e.format.Kind:
		return fmt.Sprintf("%v; the file is incomplete or damaged: %s", e.fault, e.format.Remedy)
	case e.Seems == nil:
		return fmt.Sprintf("%v; it is another kind of file, or damaged: if the path is right, %s", e.fault, e.format.Remedy)
	}
	// Where the parser stumbled in a file of another kind would only mislead.
	return fmt.Sprintf("not %s but another kind of file: it seems to be %s; %s", e.format.Kind.Name, e.Seems.Name, e.Seems.Advice)
}

func (e *ContentError) Unwrap() error { return e.fault }

// Use is the function [Use], with an error that wraps Corrupt turned into a [*ContentError].
func (format Format) Use(path string, read func(File) error) error {
	return Use(path, func(f File) error {
		fault := read(f)
		if !errors.Is(fault, format.Corrupt) {
			return fault
		}
		head := make([]byte, min(f.Size, headBytes))
		if err := readFull(f, head, 0); err != nil {
			return err
		}
		return &ContentError{identify(head), f.Size == 0, format, fault}
	})
}
