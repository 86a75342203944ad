"""What becomes of the options that no layer reads: they are for Darknet's trainer, unsupported, or unknown."""

from __future__ import annotations

from ndfuse.darknet._text import Section

_FOR_TRAINING_ANYWHERE = """burnin_update clip dont_update dontsave learning_rate onlyforward smooth stopbackward stream
    train_only_bn truth wait_stream"""
_FOR_TRAINING = {
    "net": """B1 B2 adam adversarial_lr angle aspect attention augment_speed badlabels_rejection_percentage batch
        blur burn_in center contrastive contrastive_color contrastive_jit_flip cutmix decay dynamic_minibatch
        ema_alpha eps equidistant_point exposure flip gamma gaussian_noise hue label_smooth_eps learning_rate_min
        loss_scale max_batches max_chart_loss max_crop max_ratio min_crop min_ratio mixup momentum mosaic
        mosaic_bound notruth num_sigmas_reject_badlabels optimized_memory policy power random resize_step
        saturation scale scales seq_scales sequential_subdivisions sgdr_cycle sgdr_mult show_receptive_field step
        steps subdivisions time_steps track try_fix_nan unsupervised use_cuda_graph weights_reject_freq
        workspace_size_limit_MB max_epochs seen""",
    "Gaussian_yolo": """cls_normalizer counters_per_class delta_normalizer ignore_thresh iou_loss iou_normalizer
        iou_thresh iou_thresh_kind jitter label_smooth_eps map max max_delta obj_normalizer objectness_smooth random
        resize truth_thresh uc_normalizer""",
    "contrastive": "classes cls_normalizer contrastive_neg_max max_delta temperature yolo_layer",
    "convolutional": "angle assisted_excitation dot grad_centr reverse rotate stretch stretch_sway sway",
    "cost": "noobj ratio scale thresh type",
    "crop": "angle exposure flip saturation shift",
    "detection": "class_scale coord_scale forced jitter max noobject_scale object_scale random reorg rescore resize",
    "dropout": "dropblock dropblock_size_abs dropblock_size_rel",
    "region": """absolute bias_match class_scale coord_scale focal_loss jitter log map mask_scale max noobject_scale
        object_scale random rescore resize sqrt thresh""",
    "softmax": "noloss",
    "yolo": """cls_normalizer counters_per_class delta_normalizer dets_for_show dets_for_track embedding_layer
        focal_loss ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps map max
        max_delta obj_normalizer objectness_smooth random resize show_details sim_thresh track_ciou_norm
        track_history_size truth_thresh""",
}

# Options that change the result, each with the value at which it does nothing.
_UNSUPPORTED = {
    **dict.fromkeys(("antialiasing", "background", "binary", "cbn", "coordconv", "dontload", "dontloadscales"), "0"),
    **dict.fromkeys(("flatten", "flipped", "maxpool_depth", "maxpool_zero_nonmax", "numload", "spatial"), "0"),
    "xnor": "0",  # in a recurrent layer
    **dict.fromkeys(("weights_normalization", "weights_type"), "none"),
}


def check_unread(section: Section, kind: str) -> None:
    """Refuse what would change the result, and warn of what Darknet would not read either, such as a misspelt key."""
    for_training = f"{_FOR_TRAINING_ANYWHERE} {_FOR_TRAINING.get(kind, '')}".split()
    for key in sorted(section.unread.difference(for_training), key=section.lines.__getitem__):
        if key not in _UNSUPPORTED:
            section.warn("is no option of this section, and has no effect", key)
        elif section.values[key] != _UNSUPPORTED[key]:
            raise section.error("changes the result and is not supported", key)
