"""From conversations to ids with loss masks, through chat templates."""
