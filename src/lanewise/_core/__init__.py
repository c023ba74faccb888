"""What every layer needs: errors, the record of a target, and finding a back end."""
