"""Where a batch's episodes run: this event loop, other processes, or Ray actors."""
