package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// An inspection is the result of inspect. Its parts are nil where the kind of file lacks them.
type inspection struct {
	Kind           string `json:"kind"`
	Bytes          int64  `json:"bytes"`
	Digest         string `json:"digest,omitempty"`
	ManifestDigest string `json:"manifest_digest,omitempty"`
	*keyCounts
	*paramsCounts
	*pceCounts
}

type keyCounts struct {
	IC int `json:"ic"`
}

type paramsCounts struct {
	H             int `json:"h"`
	L             int `json:"l"`
	A             int `json:"a"`
	BG1           int `json:"b_g1"`
	BG2           int `json:"b_g2"`
	Contributions int `json:"contributions"`
}

type pceCounts struct {
	NumInputs      int   `json:"num_inputs"`
	NumAux         int   `json:"num_aux"`
	NumConstraints int   `json:"num_constraints"`
	Nonzeros       int64 `json:"total_nnz"`
}

func newInspectCommand() *cobra.Command {
	var (
		manifest string
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Check a .params, .vk or PCE file and show its dimensions",
		Long: `Check a .params, .vk or PCE file and show its dimensions.

The kind of file is recognised by its content. The whole file is read, but not
kept in memory. The exit status is 1 if the file is damaged, or if --manifest is
given and does not list the file's name with the file's digest.`,
		Example: "  headroom inspect pce-porep-32g.bin\n  headroom inspect v28-NAME.params --manifest parameters.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			path := args[0]
			var in inspection
			// An empty --manifest, as from an unset variable, must not skip the check.
			if cmd.Flags().Changed("manifest") {
				if in.ManifestDigest, err = listedDigest(manifest, path); err != nil {
					return err
				}
			}
			if err := in.read(cmd.Context(), path, cmd.ErrOrStderr()); err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), in)
			} else {
				err = in.print(cmd.OutOrStdout(), path)
			}
			if in.ManifestDigest != "" && in.Digest != in.ManifestDigest {
				return fmt.Errorf("%s: digest mismatch: the file's is %s, but %s lists %s",
					text.Show(path), in.Digest, text.Show(manifest), in.ManifestDigest)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&manifest, "manifest", "", "check the digest against this `parameters.json`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func listedDigest(manifest, path string) (string, error) {
	if manifest == "" {
		return "", usageErrorf("--manifest needs the path of a parameters.json")
	}
	m, err := srs.ReadManifest(manifest)
	if err != nil {
		return "", err
	}
	digest, ok := m.Digest(path)
	if !ok {
		return "", fmt.Errorf("%s is not listed in %s, which goes by file name", text.Show(filepath.Base(path)), text.Show(manifest))
	}
	return digest, nil
}

func (in *inspection) read(ctx context.Context, path string, stderr io.Writer) error {
	isPCE, err := startsLikePCE(path)
	if err != nil {
		return err
	}
	if isPCE {
		err = in.readPCE(ctx, path)
	} else {
		err = in.readParams(ctx, path)
	}
	// No digests are published for PCEs, so one is hashed only to answer a manifest.
	if err != nil || isPCE && in.ManifestDigest == "" {
		return err
	}
	return binfile.Use(path, func(f binfile.File) (err error) {
		var r io.Reader = f
		if tty, ok := stderr.(*os.File); ok && term.IsTerminal(int(tty.Fd())) {
			progress := &hashProgress{w: tty, total: f.Size}
			defer progress.erase()
			r = io.TeeReader(r, progress)
		}
		in.Digest, err = srs.Digest(ctx, r)
		return err
	})
}

// startsLikePCE cannot mistake parameters for a PCE: "P" has a flag bit that no point has.
func startsLikePCE(path string) (bool, error) {
	var start [3]byte
	n := 0
	err := binfile.Use(path, func(f binfile.File) (err error) {
		if n, err = f.ReadAt(start[:], 0); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return n > 0 && string(start[:n]) == "PCE"[:n], err
}

func (in *inspection) readPCE(ctx context.Context, path string) error {
	info, err := pce.Verify(ctx, path)
	in.Kind, in.Bytes = "pce", info.Size
	in.pceCounts = &pceCounts{info.NumInputs, info.NumAux, info.NumConstraints, info.Nonzeros}
	return err
}

func (in *inspection) readParams(ctx context.Context, path string) error {
	info, err := srs.Verify(ctx, path)
	in.Kind, in.Bytes, in.keyCounts = "vk", info.Size, &keyCounts{info.IC}
	if !info.VerifyingKey {
		in.Kind = "params"
		in.paramsCounts = &paramsCounts{info.H, info.L, info.A, info.BG1, info.BG2, info.Contributions}
	}
	return err
}

func (in *inspection) print(w io.Writer, path string) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "file\t%s\nkind\t%s\nbytes\t%d (%s)\n", text.Show(path), in.Kind, in.Bytes, humanize.IBytes(uint64(in.Bytes)))
	switch {
	case in.Digest == "":
	case in.ManifestDigest == "":
		fmt.Fprintf(t, "digest\t%s\n", in.Digest)
	case in.ManifestDigest == in.Digest:
		fmt.Fprintf(t, "digest\t%s (matches the manifest)\n", in.Digest)
	default:
		fmt.Fprintf(t, "digest\t%s (the manifest lists %s)\n", in.Digest, in.ManifestDigest)
	}
	if c := in.keyCounts; c != nil {
		fmt.Fprintf(t, "ic\t%d\n", c.IC)
	}
	if c := in.paramsCounts; c != nil {
		fmt.Fprintf(t, "h\t%d\nl\t%d\na\t%d\nb_g1\t%d\nb_g2\t%d\ncontributions\t%d\n", c.H, c.L, c.A, c.BG1, c.BG2, c.Contributions)
	}
	if c := in.pceCounts; c != nil {
		fmt.Fprintf(t, "num_inputs\t%d\nnum_aux\t%d\nnum_constraints\t%d\ntotal_nnz\t%d\n", c.NumInputs, c.NumAux, c.NumConstraints, c.Nonzeros)
	}
	return t.Flush()
}

// hashProgress counts the bytes written to it, and keeps a percentage on the
// terminal's last line: hashing a PoRep's parameters takes a minute.
type hashProgress struct {
	w           io.Writer
	total, done int64
	shown       string
}

func (p *hashProgress) Write(b []byte) (int, error) {
	p.done += int64(len(b))
	if line := fmt.Sprintf("hashing %3d%%", 100*p.done/max(p.total, 1)); line != p.shown {
		p.shown = line
		fmt.Fprint(p.w, "\r", line)
	}
	return len(b), nil
}

func (p *hashProgress) erase() { fmt.Fprintf(p.w, "\r%*s\r", len(p.shown), "") }
