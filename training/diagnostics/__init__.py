"""What a training job notices about itself: rules, resource samples, profiles and histograms."""
